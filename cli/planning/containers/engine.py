"""The `docker` or `podman` command, as far as images go. The daemon starts the trials' containers."""

import logging
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import msgspec
import trio

from cli.formats.case import Dockerfile
from cli.text import one_line
from protocol.agents.machine import find_program
from protocol.config.container import ContainerConfig
from protocol.errors import InputError
from protocol.files.trees import File, digest, write_tree
from protocol.secrets.redaction import Redactor
from protocol.system.process import LaunchError, Process, Tail

log = logging.getLogger(__name__)

REPOSITORY = "localhost/harness"  # Of every image that Harness builds.
ASK_SECONDS = 300
PULL_SECONDS = 3600

LayOut = Callable[[Path], object]

# How an engine finds its daemon, its settings and its helpers. The daemon gets these, and no other variable.
_ENGINE_VARIABLES = re.compile(r"PATH|HOME|USER|TMPDIR|SSH_AUTH_SOCK|DBUS_SESSION_\w+|XDG_\w+|(DOCKER|CONTAINERS?)_\w+")
_SECRET_VARIABLES = re.compile("PASS|TOKEN|SECRET|AUTH_CONFIG")
_FROM = re.compile(r"^\s*FROM\s+(?:--\S+\s+)*([\w][^\s$]*)(?=\s|$)", re.IGNORECASE | re.MULTILINE)
# Arguments of a build that choose its base, its stage or its processor.
_ONLY_FOR_A_CASE = ("--from", "--target", "--platform")
_STEP = re.compile(r"^(?:\[\d+/\d+\] )?STEP \d.*|^Step \d.*|^#\d+ \[[^]]*\d+/\d+\].*", re.MULTILINE)


class _Settings(msgspec.Struct, rename="pascal"):
    user: str | None = None
    entrypoint: tuple[str, ...] | None = None


class ContainerImage(msgspec.Struct, rename="pascal"):
    id: str
    architecture: str = ""
    config: _Settings = msgspec.field(default_factory=_Settings)

    @property
    def platform_option(self) -> tuple[str, ...]:
        """Without it, Docker passes over a local image for another processor, and tries to pull one for its own."""
        return (f"--platform=linux/{self.architecture}",) if self.architecture else ()


class EngineFailed(InputError):
    pass


@dataclass(frozen=True)
class Engine:
    command: tuple[str, ...]
    config: ContainerConfig

    @property
    def env(self) -> tuple[tuple[str, str], ...]:
        names = (name for name in os.environ if _ENGINE_VARIABLES.fullmatch(name))
        return tuple((name, os.environ[name]) for name in sorted(names) if not _SECRET_VARIABLES.search(name))

    async def call(
        self, *arguments: str, seconds: float = ASK_SECONDS, on_output: Callable[[bytes], None] = lambda _: None
    ) -> bytes:
        process, output, said = Process([*self.command, *arguments], os.environ, Path("/")), bytearray(), Tail()

        def on_stderr(chunk: bytes) -> None:
            said.add(chunk)
            on_output(chunk)

        def on_stdout(chunk: bytes) -> None:
            output.extend(chunk)
            on_stderr(chunk)

        try:
            with trio.fail_after(seconds):
                await process.run(b"", on_stdout, on_stderr)
        except (LaunchError, trio.TooSlowError) as error:
            raise EngineFailed(str(error) or f"it was not done in {seconds:g} s") from None
        if process.exit_code != 0:
            raise EngineFailed("\n".join(said.text(Redactor()).strip().splitlines()[-15:])[-2000:])
        return bytes(output)

    async def find(self, name: str) -> ContainerImage | None:
        try:
            return msgspec.json.decode(await self.call("image", "inspect", "--", name), type=list[ContainerImage])[0]
        except EngineFailed:
            return None

    async def pulled(self, name: str) -> ContainerImage:
        if image := await self.find(name):
            return image
        log.warning("Pulling the image %s", name)
        await self.call("pull", "--", name, seconds=PULL_SECONDS)
        return await self._made(name)

    async def built(self, dockerfile: Dockerfile, title: str) -> ContainerImage:
        lay_out = partial(write_tree, dockerfile.context)
        arguments = self.config.build_args
        return await self._build(dockerfile.recipe, title, dockerfile.seconds, dockerfile.version, lay_out, arguments)

    async def layer(
        self,
        base: ContainerImage,
        recipe: str,
        title: str,
        seconds: float,
        version: object = None,
        lay_out: LayOut = lambda _: None,
    ) -> ContainerImage:
        """Adds a layer of Harness's own. The user's `--from` is left out, or it would replace the case's image."""
        words = self.config.build_args
        arguments = tuple(
            word
            for before, word in pairwise(("", *words))
            if before not in _ONLY_FOR_A_CASE and word.partition("=")[0] not in _ONLY_FOR_A_CASE
        )
        return await self._build(recipe, title, seconds, version, lay_out, (*arguments, *base.platform_option))

    async def _build(
        self, recipe: str, title: str, seconds: float, version: object, lay_out: LayOut, arguments: tuple[str, ...]
    ) -> ContainerImage:
        """`lay_out` writes the files that `version` stands for. An image of the same recipe and bases is kept."""

        async def tag() -> str:
            bases = [await self.find(name) for name in _FROM.findall(recipe)]
            return f"{REPOSITORY}:{digest((recipe, version, arguments, [b and b.id for b in bases]))}"

        def on_output(chunk: bytes) -> None:
            for step in _STEP.findall(chunk.decode(errors="replace")):
                log.warning("  %s", one_line(step, 110))

        if image := await self.find(first := await tag()):
            return image
        log.warning("Building %s", title)
        with tempfile.TemporaryDirectory(prefix="harness-build-") as folder:
            write_tree({"Dockerfile": File(recipe.encode()), "context": File(b"", "folder")}, Path(folder))
            await trio.to_thread.run_sync(lay_out, Path(folder, "context"))
            options = (f"--file={folder}/Dockerfile", f"--tag={first}", "--force-rm", *arguments)
            await self.call("build", *options, f"{folder}/context", seconds=seconds, on_output=on_output)
        await self.call("tag", first, await tag())  # The build may have pulled a base.
        return await self._made(first)

    async def name_of(self, image: ContainerImage) -> str:
        """Docker's FROM takes no id."""
        name = f"{REPOSITORY}:{image.id.removeprefix('sha256:')}"
        await self.call("tag", image.id, name)
        return name

    async def _made(self, name: str) -> ContainerImage:
        if image := await self.find(name):
            return image
        raise EngineFailed(f"the engine does not have {name} even now. With buildx, add --load to `build_args`")


async def find_engine(config: ContainerConfig) -> Engine:
    problems = []
    for name, *arguments in [config.engine] if config.engine else [("docker",), ("podman",)]:
        if not (program := find_program(os.path.expanduser(name))):  # noqa: ASYNC240
            problems.append(f"{name} is not on PATH")
            continue
        engine = Engine((program, *arguments), config)
        try:
            await engine.call("version", seconds=60)
        except EngineFailed as error:
            problems.append(f"{name}: {one_line(str(error).rpartition(chr(10))[2], 200)}")
        else:
            return engine
    raise EngineFailed(
        f"no container engine answers ({'; '.join(problems)}). "
        "Install and start Docker or Podman, or set `engine` under [container]"
    )
