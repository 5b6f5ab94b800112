"""Classes a shell command by the programs that it runs, not by the words in it."""

import itertools
import re
from collections.abc import Iterator

import tree_sitter
import tree_sitter_bash

from protocol.records import Action

MAX_COMMAND_CHARS = 256 * 1024
MAX_PUNCTUATION = 3000  # The parser takes quadratic time over broken syntax, and the daemon waits for it.
MAX_WORDS = 200  # Of one program's arguments.


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SEARCHERS = _words("grep egrep fgrep rg ag ack find fd fdfind ls tree locate")
_READERS = _words("cat head tail nl less more bat tac od xxd hexdump sed awk jq yq wc diff cmp")
_EDITORS = _words("apply_patch applypatch patch touch mv cp rm rmdir mkdir ln chmod truncate ed")
_BYSTANDERS = _words(
    "cd pushd popd echo printf pwd true false : sort uniq cut tr which type file stat du dirname basename realpath "
    "set export test [ column sleep date read source ."
)
_VERIFIERS = _words(
    "pytest py.test unittest doctest nose2 tox nox mypy pyright flake8 pylint ruff jest vitest mocha ava tsc eslint "
    "rspec rubocop phpunit ctest bats prove shellcheck golangci-lint staticcheck py_compile"
)
_TASK_RUNNERS = _words(
    "go cargo swift dotnet mvn mvnw gradle gradlew bazel make just task rake mix npm pnpm yarn bun deno zig stack "
    "cabal sbt composer flutter dart playwright hatch meson ninja rails manage.py mise nx turbo moon poe invoke "
    "xcodebuild"
)
_VERIFY_TASK = re.compile(r"(tests?|t|check|vet|verify|lint|clippy|nextest|typecheck|build|spec)([:_-].*)?")
_SKIPS_TESTS = re.compile(r"(^| )((-x|--exclude-task) \S*[tT]est|-DskipTests(=true)?|-Dmaven.test.skip(=true)?)( |$)")
_VERIFY_SCRIPT = re.compile(r"(run[_-]?)?(tests?|checks?|verify|lint)([_.-].*)?|.*[_.-](test|spec)\.\w+")
_SHELLS = _words("sh bash zsh dash ksh")
_INTERPRETER = re.compile(r"python[\d.]*|pypy3?|node|ruby|perl|php|tsx")
_WRAPPERS = _words("env sudo time timeout nice nohup command exec stdbuf xargs npx bunx uvx setsid xvfb-run")
_RUN_WRAPPERS = _words("uv poetry pipenv pdm pipx conda bundle coverage pnpm yarn npm mise pixi asdf")
_RUN_THEIR_INPUT = _words("psql mysql sqlite3 kubectl docker ssh at crontab curl nc")
_OPTIONS_WITH_VALUE = _words(
    "-u -n -I -P -c -C -p -f -w --with --python --project --directory --extra --group --prefix --filter --workspace"
)
_NOT_AN_OPERAND = re.compile(r"[-+].*|\w+=.*|[\d.]+[smh]?|(SIG)?(KILL|TERM|INT)", re.DOTALL)
_INTERPRETER_OPTION_WITH_VALUE = re.compile(r"-[WX]|-[a-z]*o|--(require|import|loader)")
_FORMATTERS = _words("black isort rustfmt")
_FIXERS = _words("ruff eslint prettier gofmt cargo go")  # They rewrite files only when told to.
_GIT: dict[str, Action] = {
    **dict.fromkeys(("grep", "ls-files", "ls-tree"), "search"),
    **dict.fromkeys(("show", "diff", "log", "blame", "status", "cat-file"), "read"),
    **dict.fromkeys(("apply", "mv", "rm", "restore"), "edit"),
}
_BASH = tree_sitter.Language(tree_sitter_bash.language())
_PUNCTUATION = re.compile(r"[^\w \t./-]")
_DOCUMENT = re.compile(r"(?<!<)<<-? ?[\"'\\]*([A-Za-z_]\w*)")
_INLINE_WRITE = re.compile(
    r"\.(write_(text|bytes)|save(fig|txt)?|to_(csv|excel|parquet))\((?!\))|writeFile(Sync)?\("
    r"|\bopen\([^\n]{0,200},\s*(mode=)?[\"'\\]+[wa]"
)


def classify_command(command: str) -> tuple[Action, ...]:
    """What the command does, in order."""
    steps = tuple(action for action, _ in itertools.groupby(_script(_within_limits(command))))
    return steps or ("exec",)


def _within_limits(command: str) -> str:
    """Here-documents go first, since a command that writes a long file often goes on to test it."""

    def limit(script: str) -> int:
        excess = itertools.islice(_PUNCTUATION.finditer(script, 0, MAX_COMMAND_CHARS), MAX_PUNCTUATION, None)
        return next((mark.start() for mark in excess), MAX_COMMAND_CHARS)

    if len(command) > limit(command):
        command = "\n".join(_without_documents(command.split("\n")))
    return command[: limit(command)]


def _without_documents(lines: list[str]) -> Iterator[str]:
    end = None
    for line in lines:
        if end is None:
            end = (opening := _DOCUMENT.search(line)) and opening[1]
            yield line
        elif line.strip("\t\"'") == end:
            end = None
            yield line
        elif _INLINE_WRITE.search(line):
            yield line


def _script(script: str) -> Iterator[Action]:
    root = tree_sitter.Parser(_BASH).parse(script.encode(errors="replace")).root_node
    pending = [(root, root)]
    while pending:
        node, parent = pending.pop()
        if node.type == "command":
            parts = [node.child_by_field_name("name"), *node.children_by_field_name("argument")[:MAX_WORDS]]
            whole = parent if parent.type == "redirected_statement" else node
            words = [_literal(part) for part in parts if part]
            if not _is_helper(words, node, parent):
                yield from _program(words, whole)
        elif node.type == "file_redirect":
            if _writes_a_file(node):
                yield "edit"
            elif _source(node).startswith("<"):
                yield "read"
        pending.extend((child, node) for child in reversed(node.named_children))


def _is_helper(words: list[str], node: tree_sitter.Node, parent: tree_sitter.Node) -> bool:
    """A program that we do not know, in the middle or at the end of a pipeline, only shapes what it is given."""
    if not words or parent.type != "pipeline" or parent.named_children[0] == node or "/" in words[0]:
        return False
    is_runner = words[0] in _SHELLS | _WRAPPERS | _RUN_WRAPPERS | _TASK_RUNNERS | _RUN_THEIR_INPUT | {"git"}
    return not is_runner and not _INTERPRETER.fullmatch(words[0]) and list(_program(words, node)) == ["exec"]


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
    """The arguments from the first that is neither an option, its value, an assignment, a duration nor a signal."""
    position = 0
    while position < len(arguments) and _NOT_AN_OPERAND.fullmatch(arguments[position]):
        position += 2 if arguments[position] in _OPTIONS_WITH_VALUE else 1
    return arguments[position:]


def _program(words: list[str], whole: tree_sitter.Node) -> Iterator[Action]:
    if not words:
        return
    name, arguments = words[0].rpartition("/")[2], words[1:]
    operands = _operands(arguments)
    if arguments in (["--version"], ["--help"]):
        yield "exec"
    elif name == "command" and "-v" in arguments:
        return
    elif name in _WRAPPERS and operands:
        yield from _program(operands, whole)
    elif name in _TASK_RUNNERS and _runs_a_check(name, arguments):
        yield "verify"
    elif name in _RUN_WRAPPERS and operands[:1] in (["run"], ["exec"], ["dlx"]):
        command = operands[operands.index("--") + 1 :] if name == "mise" and "--" in operands else operands[1:]
        yield from _program(_operands(command), whole)
    elif name in _SHELLS or _INTERPRETER.fullmatch(name):
        yield from _interpreter(name, arguments, whole)
    elif name == "find" and {"-exec", "-execdir"} & set(arguments):
        start = next(n for n, word in enumerate(arguments) if word.startswith("-exec"))
        yield "search"
        yield from _program(arguments[start + 1 :], whole)
    elif action := _plain_program(words[0], name, arguments):
        yield action


def _runs_a_check(name: str, arguments: list[str]) -> bool:
    if name.startswith(("gradle", "mvn")) and _SKIPS_TESTS.search(" ".join(arguments)):
        return False
    tasks = [word for word in _operands(arguments) if not word.startswith("-")]
    if name not in ("make", "mvn", "mvnw", "gradle", "gradlew", "xcodebuild"):  # Those take several goals.
        tasks = tasks[1:2] if tasks[:1] == ["run"] else tasks[:1]
    return any(_VERIFY_TASK.fullmatch(re.sub("^:(.*:)?", "", task)) or task in _VERIFIERS for task in tasks)


def _interpreter(name: str, arguments: list[str], whole: tree_sitter.Node) -> Iterator[Action]:
    options: list[str] = []
    rest = list(arguments)
    while rest and rest[0].startswith("-") and "-m" not in options:
        options.append(rest.pop(0))
        if _INTERPRETER_OPTION_WITH_VALUE.fullmatch(options[-1]):
            del rest[:1]
    if name in _SHELLS and rest and any(re.fullmatch(r"-[a-z]*c", option) for option in options):
        yield from _script(rest[0])
    elif name.startswith("py") and "-m" in options:
        yield from _program(rest, whole)
    elif name in ("perl", "ruby") and any(re.match(r"-[0-9lpn]*i", option) for option in options):
        yield "edit"
    elif "--test" in options:
        yield "verify"
    elif not rest or {"-c", "-e", "-"} & set(options):
        yield "edit" if _INLINE_WRITE.search(_source(whole)) else "exec"
    else:
        yield from _program(["./" + rest[0], *rest[1:]], whole)


def _download_target(name: str, arguments: list[str]) -> str | None:
    named = r"-[a-zA-Z]*o|--output" if name == "curl" else r"-[a-zA-Z]*O|--output-document"
    for option, value in itertools.pairwise([*arguments, ""]):
        if re.fullmatch(named, option):
            return None if value == "-" else value
        if name == "curl" and re.fullmatch(r"-[a-zA-Z]*O[a-zA-Z]*|--remote-name", option):
            return "the address's own name"
    return None


def _plain_program(word: str, name: str, arguments: list[str]) -> Action | None:
    files = [argument for argument in arguments if not argument.startswith("-") and not argument.isdigit()]
    if name == "git":
        command, *rest = _operands(arguments) or [""]
        discards = command in ("checkout", "reset") and {"--", ".", "--hard"} & set(rest)
        return "edit" if discards else _GIT.get(command, "exec")
    if name == "sed" and any(re.match(r"-[nErsuz]*i|--in-place", argument) for argument in arguments):
        return "edit"
    if name in _FORMATTERS or (
        name in _FIXERS and {"format", "fmt", "--fix", "--write", "-w", "--check"} & {*arguments}
    ):
        return "verify" if {"--check", "--check-only", "--diff"} & set(arguments) else "edit"
    if name in _EDITORS or (name == "find" and "-delete" in arguments) or (name == "awk" and "inplace" in arguments):
        return "edit"
    if name in ("curl", "wget") and (saved := _download_target(name, arguments)) and not _is_scratch(saved):
        return "edit"
    if name == "tee":
        return "edit" if any(not _is_scratch(file) for file in files) else None
    if name in _VERIFIERS or ("/" in word and "/bin/" not in word and _VERIFY_SCRIPT.fullmatch(name)):
        return "verify"
    if name in _SEARCHERS:
        return "search"
    if name in _READERS:
        # With no file it only filters a pipe. The first operand of sed, awk and jq is their program.
        not_files = {"sed": max(1, arguments.count("-e")), "awk": 1 + sum(map(arguments.count, ("-F", "-v")))}
        return "read" if len(files) > not_files.get(name, name in ("jq", "yq")) else None
    return None if name in _BYSTANDERS else "exec"
