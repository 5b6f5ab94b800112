"""The targets of a plain suite that answer with no agent and no daemon: a command, or a model."""

import shlex
import shutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from cli.formats.case import Case
from cli.formats.yaml_suite import Suite
from cli.planning.host_process import MAX_OUTPUT_BYTES, HostProcesses
from cli.planning.judges import find_endpoint
from cli.planning.programs import command_version
from protocol.config import Config
from protocol.errors import LASTING, OUTAGES, ErrorClass, InputError, Missing, ModelApiError
from protocol.messages.runs import CommandResult
from protocol.models.prices import price
from protocol.records import RunOutcome, Usage
from protocol.secrets.redaction import Redactor

if TYPE_CHECKING:
    from protocol.models.api import ModelApi

TIMEOUT_SECONDS = 120
CUSTOM_SECONDS = 60
SHOWN_CHARS = 2000
FAILURES_IN_A_ROW = 8  # Each after its own retries. By then the API is down.


class DirectAnswer(NamedTuple):
    """Not yet redacted."""

    outcome: RunOutcome
    text: str = ""
    reason: str | None = None
    error_class: ErrorClass | None = None
    usage: Usage | None = None
    cost_usd: float | None = None


async def run_custom(
    host: HostProcesses, redactor: Redactor, argv: tuple[str, ...], stdin: str, env: Mapping[str, str]
) -> CommandResult:
    """The command of a `custom` grader."""
    try:
        done = await host.run(argv, stdin, CUSTOM_SECONDS, env)
    except InputError as error:
        raise Missing(str(error)) from None
    output = done.stdout.decode(errors="replace") + done.stderr.text(redactor)[-SHOWN_CHARS:]
    return CommandResult(argv=argv, exit_code=done.exit_code, output=output)


class CommandTarget:
    def __init__(self, suite: Suite, argv: tuple[str, ...], host: HostProcesses) -> None:
        if shutil.which(argv[0]) is None:
            raise InputError(
                f"{suite.file}: `target.command`: the program `{argv[0]}` is not found, or not executable. "
                "It runs in the current directory, with no shell"
            )
        self.name, self.secrets = shlex.join(argv), dict[str, str]()
        self.version = command_version(argv, suite.file)  # What decides its answers, beyond the suite's words for it.
        self._argv = argv
        self._host = host

    async def answer(self, case: Case, redactor: Redactor) -> DirectAnswer:
        seconds = case.timeout_seconds or TIMEOUT_SECONDS
        done = await self._host.run(self._argv, case.prompt, seconds, {})
        text = done.stdout.decode("utf-8-sig", errors="replace")
        if done.overflowed:
            start = redactor.text(text, SHOWN_CHARS)
            return DirectAnswer("crashed", start, f"its output is over {MAX_OUTPUT_BYTES // 2**20} MiB")
        if done.exit_code is None:
            return DirectAnswer("timed_out", text, f"no answer in {seconds:g} s")
        if done.exit_code:
            how = f"exited with {done.exit_code}" if done.exit_code > 0 else f"killed by signal {-done.exit_code}"
            return DirectAnswer("crashed", text, f"{how}\n{done.stderr.text(redactor)[-SHOWN_CHARS:]}".strip())
        return DirectAnswer("success", text)


class ModelTarget:
    def __init__(self, suite: Suite, model: str, config: Config) -> None:
        table = suite.settings.target
        self.name = model
        self._base_url, self._key = find_endpoint(config, model, "the target")
        self.version = self._base_url
        self.secrets = {"MODEL_API_KEY": self._key} if self._key else {}
        self._system = [{"role": "system", "content": table.system}] if table.system else []
        options = {"temperature": table.temperature, "max_tokens": table.max_tokens}
        self._options: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        self._prices = config.budget.prices
        self._apis: dict[float, ModelApi] = {}  # By timeout.
        self._first_timeout = suite.cases[0].timeout_seconds or TIMEOUT_SECONDS
        self._failures = 0

    def is_priced(self) -> bool:
        return price(Usage(), [self.name], self._prices, self._base_url) is not None

    def warm_up(self) -> None:
        """Load what is slow to load. It runs in a thread, while the daemon starts."""
        self.is_priced()
        self._api(self._first_timeout)

    async def answer(self, case: Case, redactor: Redactor) -> DirectAnswer:
        from protocol.models.api import TOKEN_CAP_REACHED

        api = self._api(case.timeout_seconds or TIMEOUT_SECONDS)
        try:
            reply = await api.chat(
                self.name, [*self._system, {"role": "user", "content": case.prompt}], **self._options
            )
        except ModelApiError as error:
            self._failures += error.error_class in OUTAGES
            is_down = self._failures >= FAILURES_IN_A_ROW and error.error_class not in LASTING
            return DirectAnswer("failed", "", str(error), "setup" if is_down else error.error_class)
        self._failures = 0
        spent = reply.usage, reply.cost(self.name, self._base_url, self._prices)
        if reply.refusal is not None:
            return DirectAnswer("failed", reply.text, f"the model refused: {reply.refusal}", "refusal", *spent)
        if reply.ran_out:
            return DirectAnswer("failed", "", TOKEN_CAP_REACHED, "setup", *spent)
        return DirectAnswer("success", reply.text, None, None, *spent)

    def _api(self, seconds: float) -> "ModelApi":
        from protocol.models.api import ModelApi

        if seconds not in self._apis:
            self._apis[seconds] = ModelApi(self._base_url, self._key, timeout=seconds, retry_timeouts=False)
        return self._apis[seconds]


DirectTarget = CommandTarget | ModelTarget
