"""Settings for the everyday tools that would otherwise write outside a trial's folders, and fail."""

import os
import pwd
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from actors.sandbox.layout import Layout

PASSWD = Path("/etc/passwd")

# After `pip install`, pyenv renews its shims, which are read-only here. It reads this hook before it runs pip.
_PYENV_HOOK = "pyenv-rehash() { :; }\nexport -f pyenv-rehash\n"
# pip installs into HOME if `os.access` says that its Python is read-only, and Landlock has no say in `os.access`.
# Python imports a module of this name unless it is in a virtual environment.
_USERCUSTOMIZE = """\
import os, sys

def access(path, mode, _access=os.access, **options):
    is_installed = str(path).startswith(sys.prefix + "/") and not str(path).startswith({root!r})
    return not (mode & os.W_OK and is_installed) and _access(path, mode, **options)

for able in (os.supports_dir_fd, os.supports_effective_ids, os.supports_follow_symlinks):
    if os.access in able:
        able.add(access)
os.access = access
"""


def for_pyenv(host: Layout, inside: Layout, path: str) -> dict[str, str]:
    shims = (folder for folder in path.split(os.pathsep) if folder.rstrip("/").endswith("/shims"))
    if not any(Path(folder).with_name("pyenv.d").exists() or "pyenv" in folder for folder in shims):
        return {}
    (host.settings / "exec").mkdir()
    (host.settings / "exec" / "read-only.bash").write_text(_PYENV_HOOK)
    return {"PYENV_HOOK_PATH": str(inside.settings)}


def for_pip_under_landlock(host: Layout) -> dict[str, str]:
    (host.settings / "usercustomize.py").write_text(_USERCUSTOMIZE.format(root=f"{host.root}/"))
    return {"PYTHONPATH": str(host.settings)}


def for_java(home: Path, temp: Path) -> dict[str, str]:
    """Java, and so Maven and Gradle, take their home from passwd, and ignore TMPDIR."""
    return {"JAVA_TOOL_OPTIONS": f'-Duser.home="{home}" -Djava.io.tmpdir="{temp}"'}


def passwd_with_home(home: Path) -> bytes:
    """This machine's, in which the user's home is the trial's."""
    lines = []
    with suppress(OSError):
        lines = [line for line in PASSWD.read_bytes().splitlines() if line.split(b":")[2:3] != [b"%d" % os.getuid()]]
    with suppress(KeyError):
        user = pwd.getpwuid(os.getuid())
        lines.insert(0, os.fsencode(f"{user.pw_name}:x:{user.pw_uid}:{user.pw_gid}::{home}:{user.pw_shell}"))
    return b"".join(line + b"\n" for line in lines)


def joined(settings: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """`env` with these settings. Where it sets one of them too, it has both values, and its own wins."""
    whole = {**settings, **env}
    for name in settings.keys() & env.keys():
        whole[name] = f"{env[name]}:{settings[name]}" if name.endswith("PATH") else f"{settings[name]} {env[name]}"
    return whole
