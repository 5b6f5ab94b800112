import pytest

from cli.distill.fix import split_change
from cli.distill.literals import unstated_literals
from protocol.files.trees import File

BASE = 'def share(total):\n    log("sharing out")\n'
RAISES = 'raise ValueError(f"amount must be positive, got {total}")'


@pytest.mark.parametrize(
    ("fixed", "test", "task", "expected"),
    [
        (RAISES, 'raises(ValueError, match="must be positive")', "Refuse it.", ["must be positive"]),
        (RAISES, "assert why == 'amount must be positive, got -5'", "", ["amount must be positive, got"]),
        (RAISES, r'match=r"^amount must be positive, got -\d+$"', "", ["amount must be positive, got"]),
        ('echo "overdrawn" >&2', "sh share.sh 2>&1 | grep -q overdrawn", "", ["overdrawn"]),
        ("return 422", "assert share(-1) == 422", "Refuse it.", ["422"]),
        ("def round_shares(x): pass", "assert round_shares(1)", "Round them.", ["round_shares"]),
        (RAISES, 'raises(ValueError, match="must be positive")', "Say: Amount MUST be\npositive.", []),
        (RAISES, 'raises(ValueError, share, "a total")', "", []),
        (RAISES, "# Once: amount must be positive, got 0", "", []),
        ('warn("sharing out")', 'assert "sharing out" in logged', "", []),
        ("return total // people", 'assert names == ["total", "people"]', "", []),
    ],
)
def test_a_literal_that_only_the_fix_gives_is_found(fixed, test, task, expected):
    merge = {"bill.py": File(f"{BASE}    {fixed}\n".encode()), "test_bill.py": File(test.encode())}
    assert unstated_literals(split_change({"bill.py": File(BASE.encode())}, merge, "pytest", task), task) == expected
