"""Harbor's task format: `task.toml`, `instruction.md`, `environment/`, `tests/` and `solution/`."""

import re
from pathlib import Path

from cli.formats.case import Case, Dockerfile
from cli.formats.harbor_settings import read_settings
from cli.formats.scope import Scope, named
from cli.grading.graders.reward import Reward
from protocol.errors import InputError
from protocol.files.decoding import read_text
from protocol.files.trees import File, Tree, digest, read_tree

TASK_FILE = "task.toml"

_COMPOSE = re.compile(r"(docker-)?compose\.ya?ml", re.IGNORECASE)
# It marks the text for those who gather training data, and is no part of the task.
_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)?[ \t]*\n)+", re.IGNORECASE)


def is_task(folder: Path) -> bool:
    """Other tools have a task.toml too."""
    return bool(named(folder, TASK_FILE) and (named(folder, "instruction.md") or named(folder, "environment")))


def skills_folder(task: Path) -> Path | None:
    """SkillsBench keeps a task's skills here, and its Dockerfile copies them into the image."""
    environment = named(task, "environment")
    return environment and named(environment, "skills")


def load_cases(suite: Path, _: Scope) -> list[Case]:
    own = suite.parent if suite.name.lower() == TASK_FILE else suite
    inside = (path for path in sorted(own.glob("*")) if not path.name.startswith(("_", ".")))
    return [load_task(folder) for folder in ([own] if is_task(own) else inside) if is_task(folder)]


def load_task(folder: Path) -> Case:
    source = _needed(folder, TASK_FILE)
    settings = read_settings(source)
    environment, image = named(folder, "environment"), settings.environment.docker_image
    for path in environment.iterdir() if environment and environment.is_dir() else ():
        if _COMPOSE.fullmatch(path.name):
            raise InputError(f"{path}: compose files are not supported; a task runs in one container")
    dockerfile = None
    if not image:
        context, seconds = _needed(folder, "environment"), settings.environment.build_timeout_sec
        dockerfile = Dockerfile(read_text(_needed(context, "Dockerfile")), read_tree(context), seconds)
    instruction = _needed(folder, "instruction.md")
    if not (prompt := _CANARY.sub("", read_text(instruction))).strip():
        raise InputError(f"{instruction} is empty")
    checks = _scripts(_needed(folder, "tests"), "test.sh")
    scaffold = _beside_the_image(environment) if image and environment and environment.is_dir() else {}
    built = dockerfile.version if dockerfile else scaffold or None
    solution, task = named(folder, "solution"), settings.task(source)
    return Case(
        name=folder.name,
        source=source,
        version=digest((prompt, read_text(source), checks, built)),
        prompt=prompt,
        graders=(Reward(type="reward"),),
        timeout_seconds=settings.agent.timeout_sec,
        scaffold=scaffold,
        image=image,
        dockerfile=dockerfile,
        task=task,
        env=dict(settings.environment.variables(source, "environment")),
        network=settings.network(source),
        max_memory_mb=task.memory_mb,
        keep_running=True,  # The tests of a task that asks for a server look for that server.
        checks=checks,
        solution=_scripts(solution, "solve.sh") if solution and named(solution, "solve.sh") else None,
    )


def _beside_the_image(environment: Path) -> Tree:
    """With no Dockerfile to copy them, Harbor puts these files in the working directory. The skills are an arm's."""
    skills = named(environment, "skills")
    return {} if named(environment, "dockerfile") else read_tree(environment, skip=lambda path: path == skills)


def _needed(folder: Path, name: str) -> Path:
    if found := named(folder, name.lower()):
        return found
    raise InputError(f"{folder}: a Harbor task needs {name} here")


def _scripts(folder: Path, entry: str) -> Tree:
    """The folder's files, with its entry point ready to run even if it was saved on Windows."""
    script = File(read_text(_needed(folder, entry)).encode(), "executable")
    return read_tree(folder, follow=lambda target: target.is_relative_to(folder.parent)) | {entry: script}
