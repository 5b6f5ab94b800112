"""Classes a shell command by the programs that it runs, not by the words in it."""

import functools
import itertools
import re
from collections.abc import Iterator

import tree_sitter
import tree_sitter_bash

from protocol.records import Action

MAX_COMMAND_CHARS = 256 * 1024


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SEARCHERS = _words("grep egrep fgrep rg ag ack find fd fdfind ls tree locate")
_READERS = _words("cat head tail nl less more bat tac od xxd hexdump sed awk jq yq wc diff cmp")
_EDITORS = _words("apply_patch applypatch patch touch mv cp rm rmdir mkdir ln chmod truncate ed")
_BYSTANDERS = _words(
    "cd pushd popd echo printf pwd true false : sort uniq cut tr which type file stat du dirname basename realpath "
    "set export test [ column sleep date read"
)
_VERIFIERS = _words(
    "pytest py.test unittest doctest nose2 tox nox mypy pyright flake8 pylint ruff jest vitest mocha ava tsc eslint "
    "rspec rubocop phpunit ctest bats prove shellcheck golangci-lint staticcheck py_compile"
)
_TASK_RUNNERS = _words(
    "go cargo swift dotnet mvn mvnw gradle gradlew bazel make just task rake mix npm pnpm yarn bun deno zig stack "
    "cabal sbt composer flutter dart playwright hatch meson ninja rails manage.py"
)
_VERIFY_TASK = re.compile(r"(tests?|t|check|vet|verify|lint|clippy|nextest|typecheck|build|spec)([:_-].*)?")
_VERIFY_SCRIPT = re.compile(r"(run[_-]?)?(tests?|checks?|verify|lint)([_.-].*)?|.*[_.-](test|spec)\.\w+")
_SHELLS = _words("sh bash zsh dash ksh")
_INTERPRETER = re.compile(r"python[\d.]*|pypy3?|node|ruby|perl|php|tsx")
_WRAPPERS = _words("env sudo time timeout nice nohup command exec stdbuf xargs npx bunx uvx setsid xvfb-run")
_RUN_WRAPPERS = _words("uv poetry pipenv pdm pipx conda bundle coverage pnpm yarn npm")
_OPTIONS_WITH_VALUE = _words(
    "-u -n -I -P -s -k -C -p -f -w --with --python --project --directory --extra --group --prefix"
)
_GIT: dict[str, Action] = {
    **dict.fromkeys(("grep", "ls-files", "ls-tree"), "search"),
    **dict.fromkeys(("show", "diff", "log", "blame", "status", "cat-file"), "read"),
    **dict.fromkeys(("apply", "mv", "rm", "restore"), "edit"),
}
_INLINE_WRITE = re.compile(r"\.write_(text|bytes)\(|writeFile(Sync)?\(|\bopen\([^\n]{0,200},\s*(mode=)?[\"'][wa]")


@functools.cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_bash.language())


def classify_command(command: str) -> tuple[Action, ...]:
    """What the command does, in order."""
    steps = tuple(action for action, _ in itertools.groupby(_script(command[:MAX_COMMAND_CHARS])))
    return steps or ("exec",)


def _script(script: str) -> Iterator[Action]:
    pending = [tree_sitter.Parser(_language()).parse(script.encode()).root_node]
    while pending:
        node = pending.pop()
        if node.type == "command":
            words = [
                _literal(part)
                for part in (node.child_by_field_name("name"), *node.children_by_field_name("argument"))
                if part
            ]
            whole = node.parent if node.parent and node.parent.type == "redirected_statement" else node
            yield from _program(words, _source(whole))
        elif node.type == "file_redirect":
            if _writes_a_file(node):
                yield "edit"
            elif _source(node).startswith("<"):
                yield "read"
        pending.extend(reversed(node.named_children))


def _source(node: tree_sitter.Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _literal(node: tree_sitter.Node) -> str:
    if node.type in ("concatenation", "command_name"):
        return "".join(map(_literal, node.children))
    if node.type == "raw_string":
        return _source(node)[1:-1]
    if node.type == "string":
        return re.sub(r'\\(["\\$`])', r"\1", _source(node)[1:-1])
    return re.sub(r"\\(.)", r"\1", _source(node))


def _writes_a_file(redirect: tree_sitter.Node) -> bool:
    target = redirect.child_by_field_name("destination")
    writes = any(child.type in (">", ">>", "&>", "&>>", ">|") for child in redirect.children)
    return writes and target is not None and not _is_scratch(_literal(target))


def _is_scratch(path: str) -> bool:
    return path.startswith(("/dev/", "/tmp/", "$TMPDIR", "${TMPDIR")) or path.endswith(".log")


def _operands(arguments: list[str]) -> list[str]:
    """The arguments from the first that is neither an option, its value, an assignment nor a duration."""
    position = 0
    while position < len(arguments) and re.fullmatch(r"[-+].*|\w+=.*|[\d.]+[smh]?", arguments[position], re.DOTALL):
        position += 2 if arguments[position] in _OPTIONS_WITH_VALUE else 1
    return arguments[position:]


def _program(words: list[str], source: str) -> Iterator[Action]:
    if not words:
        return
    name, arguments = words[0].rpartition("/")[2], words[1:]
    operands = _operands(arguments)
    if arguments in (["--version"], ["--help"]):
        yield "exec"
    elif name == "command" and "-v" in arguments:
        return
    elif name in _WRAPPERS and operands:
        yield from _program(operands, source)
    elif name in _TASK_RUNNERS and _runs_a_check(name, arguments):
        yield "verify"
    elif name in _RUN_WRAPPERS and operands[:1] in (["run"], ["exec"], ["dlx"]):
        yield from _program(_operands(operands[1:]), source)
    elif name in _SHELLS or _INTERPRETER.fullmatch(name):
        yield from _interpreter(name, arguments, source)
    elif name == "find" and {"-exec", "-execdir"} & set(arguments):
        start = next(n for n, word in enumerate(arguments) if word.startswith("-exec"))
        yield "search"
        yield from _program(arguments[start + 1 :], source)
    elif action := _plain_program(words[0], name, arguments):
        yield action


def _runs_a_check(name: str, arguments: list[str]) -> bool:
    tasks = [word for word in _operands(arguments) if not word.startswith("-")]
    if name not in ("make", "mvn", "mvnw", "gradle", "gradlew"):  # Those take several goals.
        tasks = tasks[1:2] if tasks[:1] == ["run"] else tasks[:1]
    return any(_VERIFY_TASK.fullmatch(task) or task in _VERIFIERS for task in tasks)


def _interpreter(name: str, arguments: list[str], source: str) -> Iterator[Action]:
    options = list(itertools.takewhile(lambda word: word.startswith("-"), arguments))
    rest = arguments[len(options) :]
    if name in _SHELLS and rest and any(re.fullmatch(r"-[a-z]*c", option) for option in options):
        yield from _script(rest[0])
    elif name.startswith("py") and "-m" in arguments[:4]:
        yield from _program(arguments[arguments.index("-m") + 1 :], source)
    elif name in ("perl", "ruby") and any(re.match(r"-[0-9lpn]*i", option) for option in options):
        yield "edit"
    elif "--test" in options:
        yield "verify"
    elif not rest or {"-c", "-e", "-"} & set(options):
        yield "edit" if _INLINE_WRITE.search(source) else "exec"
    else:
        yield from _program(["./" + rest[0], *rest[1:]], source)


def _plain_program(word: str, name: str, arguments: list[str]) -> Action | None:
    files = [argument for argument in arguments if not argument.startswith("-") and not argument.isdigit()]
    if name == "git":
        return _GIT.get(next(iter(_operands(arguments)), ""), "exec")
    if name == "sed" and any(re.match(r"-[nErsuz]*i|--in-place", argument) for argument in arguments):
        return "edit"
    if name in ("ruff", "eslint", "prettier", "black", "gofmt", "rustfmt") and "--check" not in arguments:
        rewrites = name in ("black", "rustfmt") or {"format", "--fix", "--write", "-w"} & set(arguments)
        if rewrites:
            return "edit"
    if name in _EDITORS or (name == "find" and "-delete" in arguments) or (name == "awk" and "inplace" in arguments):
        return "edit"
    if name == "tee":
        return "edit" if any(not _is_scratch(file) for file in files) else None
    if name in _VERIFIERS or ("/" in word and "/bin/" not in word and _VERIFY_SCRIPT.fullmatch(name)):
        return "verify"
    if name in _SEARCHERS:
        return "search"
    if name in _READERS:
        # With no file it only filters a pipe. The first operand of sed, awk and jq is their program.
        return "read" if len(files) > (name in ("sed", "awk", "jq", "yq")) else None
    return None if name in _BYSTANDERS else "exec"
