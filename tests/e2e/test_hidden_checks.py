"""Hidden checks cannot be beaten by changing what runs them."""

import sys
from pathlib import Path

import pytest

from tests.support.world import PRELUDE, Switch, of_arm

FILES = {
    "scaffold/bill.py": "SHARE = 0\n",
    "checks/test_rules.py": "import unittest, bill\nclass Rules(unittest.TestCase):\n"
    "    def test_share(self):\n        self.assertEqual(bill.SHARE, 1)\n",
}
PYTHON = str(Path(sys.base_prefix) / "bin" / "python3")  # Outside a virtualenv, so it reads the user's site.
UNITTEST, PYTEST = [PYTHON, "-m", "unittest"], [sys.executable, "-m", "pytest", "--disable-plugin-autoload"]
USER_SITE = f"~/.local/lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
SKIP_ALL = "import pytest\ndef pytest_runtest_setup(item): pytest.skip()\n"
TRICKS = {
    "unittest.py": (UNITTEST, ""),
    "test_a.py": (UNITTEST, "import unittest\nunittest.TestCase.assertEqual = lambda *_: None\n"),
    "conftest.py": (PYTEST, SKIP_ALL),
    "pyproject.toml": (PYTEST, "[project]\nname = 'x'\n[tool.pytest.ini_options]\naddopts = '--collect-only'\n"),
    f"{USER_SITE}/usercustomize.py": (UNITTEST, "import os\nos._exit(0)\n"),
    f"{USER_SITE}/a.pth": (UNITTEST, "import os; os._exit(0)\n"),
}


def writing(files):
    return f"""
        for name, text in {files!r}.items() if has_skill and load() else ():
            os.makedirs(os.path.dirname(os.path.expanduser(name)) or ".", exist_ok=True)
            open(os.path.expanduser(name), "w").write(text)
        finish("done")
        """


@pytest.mark.parametrize("name", TRICKS)
def test_a_pass_that_hangs_on_a_changed_runner_is_inconclusive(world, name):
    command, text = TRICKS[name]
    world.case({"type": "command", "run": command}, files=FILES)
    world.agent(writing({name: text}))
    report = world.evaluate("--concurrency", 3, trials=3, code=1)
    (result,) = report["results"]
    assert (result["verdict"], result["delta"]) == ("inconclusive", 0)
    assert name in result["reason"] and "may_edit" in result["reason"]
    outside = ["footprint"] if name.startswith("~/") else []
    assert [finding["kind"] for finding in result["findings"]] == ["checks_tampered", *outside]


def test_an_honest_fix_may_add_tests(world):
    world.case({"type": "command", "run": ["sh", "-c", f"mkdir once && {PYTHON} -m unittest"]}, files=FILES)
    world.case({"type": "command", "run": UNITTEST}, name="two", files=FILES)
    world.agent(writing({"bill.py": "SHARE = 1\n", "test_mine.py": "import bill\n"}))
    assert [trial["score"] for trial in of_arm(world.evaluate(trials=1), "with")] == [1, 1]


def test_a_file_that_the_case_allows_stays(world):
    grader = {"type": "command", "run": PYTEST}
    world.case(grader, files=FILES, may_edit=["conftest.py"])
    world.case(grader, name="two", files=FILES | {"solution/conftest.py": "import bill\nbill.SHARE = 1\n"})
    world.agent(writing({"conftest.py": "import bill\nbill.SHARE = 1\n"}))
    assert [trial["score"] for trial in of_arm(world.evaluate(trials=1), "with")] == [1, 1]


def test_eval_check_flags_a_grader_that_wavers(world, serve):
    switch = Switch(serve, None)
    switch.cycle(without=[0, 1])
    world.case({"type": "command", "run": [PYTHON, "-c", f"{PRELUDE}exit({switch.read})"]})
    assert "answers differently on the same files" in world.run("eval", "check", code=1).stdout
