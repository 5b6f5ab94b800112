import random

from cli.improving.search import Search
from tests.bench.improve import InventedWorkshop, by_harness, good, inert, outlook

SUITES = [[{"checks": 1, "with": [0.05, 0.3, 0.9, 1.0]}, {"checks": 5, "with": [0.4, 0.6, 0.8, 0.9, 0.95, 0.95]}]]


async def test_an_inert_editor_is_rarely_called_better_and_a_good_one_gains():
    assert (await outlook(SUITES, by_harness, inert, 50, 300)).false_claims <= 0.03
    found = await outlook(SUITES, by_harness, good, 50, 300)
    assert found.gain > 0.15 and found.false_claims <= 0.03 and found.runs <= 50


async def test_it_goes_back_to_before_the_edit_that_broke_a_case():
    rates = {f"fine {n}": [1] for n in range(8)} | {"a": [0], "b": [0], "c": [0]}
    edits = iter([{"a": [1]}, {"b": [1], "fine 3": [0]}, {"c": [1]}, {"b": [1]}, {"c": [1]}])
    workshop = InventedWorkshop(rates, lambda before, *_: before | next(edits), 200, random.Random(0))
    search = Search(workshop, "0", list(rates))
    assert (await search.run()).verdict == "better"
    assert [edit.dropped and edit.dropped[:15] for edit in search.edits] == [
        None,
        "it broke fine 3",
        "it helped, but ",
        None,
        None,
    ]
    assert all(checks == [1] for checks in workshop.versions[search.best].values())


async def test_the_proof_uses_only_fresh_trials_of_twins():
    workshop, asked = InventedWorkshop({"a": [0], "b": [1]}, lambda r, *_: r | {"a": [1]}, 50, random.Random(0)), []
    run = workshop.run
    workshop.run = lambda version, trials, purpose: asked.append((version, trials)) or run(version, trials, purpose)
    await Search(workshop, "0", ["a", "b"]).run()
    assert asked[-2:] == [("0", {"twin of a": 3}), ("1", {"twin of a": 3})]


async def test_no_edit_aims_at_a_case_that_an_earlier_one_has_mended():
    workshop = InventedWorkshop({"a": [0], "b": [0]}, lambda *_: {"a": [1], "b": [1]}, 50, random.Random(0))
    search = Search(workshop, "0", ["a", "b"])
    assert ((await search.run()).verdict, len(search.edits)) == ("better", 1)
