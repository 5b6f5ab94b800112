import argparse
import shutil
import tempfile
from pathlib import Path

import msgspec

from cli.measuring.evaluation import measure
from cli.measuring.presenting import present
from cli.terminal import note
from cli.verdicts.plan import Options
from protocol.config import Config, load_config
from protocol.config.models import BudgetConfig
from protocol.config.targets import Target
from protocol.errors import InputError
from protocol.models.prices import Price
from protocol.system import locations

SKILL = Path(__file__).parents[1] / "demo" / "ledger-runbook"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-sandbox", action="store_true", help="where no sandbox works; the demo's agent has no tools"
    )


def run(arguments: argparse.Namespace) -> int:
    try:
        from cli.demo import model
    except ImportError as error:
        raise InputError(
            f"the demo needs the `demo` extra ({error.name} is missing). "
            "In a checkout, run ./ops/demo, or `uv tool install '.[demo]'`"
        ) from None
    sandbox = load_config().eval.sandbox
    name = model.MODEL.rpartition("/")[2]
    with model.served() as base_url, tempfile.TemporaryDirectory() as folder:
        skill = shutil.copytree(SKILL, Path(folder, SKILL.name))  # Out of the installation, which trials can read.
        note(f"Asking {name} four questions about a service, with and without its runbook ({SKILL})")
        target = Target(adapter="chat", model=name, base_url=base_url, args=("--temperature=0.5", "--max-tokens=40"))
        free = BudgetConfig(prices={name: Price(input_per_mtok=0, output_per_mtok=0)})
        config = Config(eval_target={"local": target}, budget=free)
        config = msgspec.structs.replace(config, eval=msgspec.structs.replace(config.eval, sandbox=sandbox))
        chosen = Options(paths=(str(skill),), fresh=True, no_sandbox=arguments.no_sandbox)
        return present(measure(locations.state_dir(), config, chosen), arguments, locations.state_dir())
