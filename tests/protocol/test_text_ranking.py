from pathlib import Path

from actors.store.database import open_database
from protocol.skills.text_ranking import TABLE, best_first


def test_it_ranks_in_the_same_table_as_the_index():
    made = open_database(Path(":memory:")).execute("SELECT sql FROM sqlite_master WHERE name = 'skill_text'").get
    assert "".join(made.split()).endswith("".join(TABLE.split()))


def test_forms_of_a_word_match_and_a_row_that_shares_none_is_left_out():
    rows = [("a", "Plants", "Water them"), ("b", "Logs", 'Handle "it"'), ("c", "Errors", "Handled badly")]
    assert best_first('error handling" OR', rows) == [2, 1]
