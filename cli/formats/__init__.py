"""The formats that cases are written in. Each turns its files into `Case`.

A suite, which is a file or a folder, is put to every format in the registry. A plain suite is read by `yaml_suite`.
"""

from collections.abc import Callable
from pathlib import Path

from cli.formats.case import Case
from cli.formats.scope import Scope
from protocol.registry import Registry

# Given a file or a folder, gives the cases that it has in this format, which are often none.
Format = Callable[[Path, Scope], list[Case]]

FORMATS: Registry[Format] = Registry(
    "suite format",
    {
        "case.toml": "cli.formats.case_toml:load_cases",
        "evals.json": "cli.formats.evals_json:load_cases",
        "eval.yaml": "cli.formats.eval_yaml:load_cases",
        "eval.yaml with stimuli": "cli.formats.vally:load_cases",
        "case.yaml": "cli.formats.plugin_eval:load_cases",
        "promptfooconfig.yaml": "cli.formats.promptfoo:load_cases",
        "task.toml": "cli.formats.harbor:load_cases",
    },
)
