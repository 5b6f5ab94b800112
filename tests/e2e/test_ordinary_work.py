"""An ordinary day's work, with the tools as people install them. Every server is the test's own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from tests.support.private_network import MAVEN_PARENT, PRIVATE, company_proxy, file_server, publish
from tests.support.world import of_arm, write_files

TOKEN = "Xk29aaPq77"
POM = f"<project><modelVersion>4.0.0</modelVersion><parent>{MAVEN_PARENT}</parent><artifactId>m</artifactId></project>"
MIRROR = f"<mirror><id>mine</id><mirrorOf>central</mirrorOf><url>http://{PRIVATE}/maven</url></mirror>"
WITHOUT_A_PROXY = f"""
import aiohttp, asyncio, multiprocessing, socket
async def main():
    async with aiohttp.ClientSession() as session:
        for url in ("https://files.test/page", "http://plain.test/page", "http://{PRIVATE}/page"):
            assert await (await session.get(url)).text() == "hello"
with socket.create_server(("", 80)), socket.create_server(("", 443)):  # The trial's own ports stay its own.
    asyncio.run(main())
"""
AGENT = f"""#!/usr/bin/env zsh
finish() {{ printf '{{"type":"result","text":"%s"}}\\n' "$1"; }}
[ -e ~/.agents/skills/guide ] || {{ finish wrong; exit; }}
exec 3>&1 >&2; set -ex
cat > pom.xml <<END
{POM}
END
PIP_BREAK_SYSTEM_PACKAGES=1 pip install --disable-pip-version-check tiny
tiny
python3 -c 'import os, socket; socket.socket(socket.AF_UNIX).bind(os.environ["TMPDIR"] + "/" + "s" * 40)'
npm install --no-audit --no-fund --no-update-notifier --fetch-retries=0 tiny
PATH=/usr/bin:$PATH git clone -q https://files.test/.git clone
mvn --settings settings.xml --batch-mode --quiet validate
[ -e ~/.m2/repository/test/tiny/1/tiny-1.pom ]
{sys.executable} fetch.py
helper
finish right >&3
"""


def install_behind_links(world):
    """As Claude Code's installer does, beside the files of uv's."""
    versions, links = world.home / ".local/share/agent/versions", world.home / ".local/bin"
    write_files(world.home, {".local/bin/env": "", ".local/bin/env.fish": ""})
    write_files(versions, {"agent": AGENT, "helper": "#!/bin/sh\n"})
    for program in versions.iterdir():
        program.chmod(0o755)
        (links / program.name).symlink_to(program)
    return links


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock", "srt"])
def test_the_usual_tools_work_in_a_trial(world, tmp_path, sandbox):
    authority, site = trustme.CA(), tmp_path / "site"
    authority.cert_pem.write_to_path(ca := world.home / "company.pem")
    publish(site)
    shutil.copytree(site / "simple", site / TOKEN / "simple")
    python = Path(sys.base_prefix) / "bin"
    if pyenv := shutil.which("pyenv"):
        python = Path(subprocess.check_output([pyenv, "root"], env={"HOME": Path.home()}, text=True).strip()) / "shims"
    folders = [install_behind_links(world), python, world.env["PATH"]]
    with (
        file_server(site, tls=authority.issue_cert("files.test")) as secure,
        file_server(site, port=80) as plain,
        company_proxy({"files.test": secure.server_address, "plain.test": plain.server_address}) as proxy,
    ):
        world.env |= {"ALL_PROXY": f"me:proxy-word-1234@127.0.0.1:{proxy.server_address[1]}", "NO_PROXY": PRIVATE}
        world.env |= dict.fromkeys(("SSL_CERT_FILE", "GIT_SSL_CAINFO"), str(ca))
        world.env["PATH"] = os.pathsep.join(map(str, folders))
        pip = f"\ufeff[global]\r\nindex-url = https://files.test/{TOKEN}/simple\r\ncert = {ca}"
        npm = f"registry=https://files.test/npm/\ncafile={ca}\n"
        write_files(world.home, {".config/pip/pip.conf": pip, ".npmrc": npm})
        world.configure(eval={"sandbox": sandbox}, eval_target={"mine": {"adapter": "jsonl", "command": ["agent"]}})
        settings = f"<settings><mirrors>{MIRROR}</mirrors></settings>"
        files = {"scaffold/fetch.py": WITHOUT_A_PROXY, "scaffold/settings.xml": settings}
        world.case(timeout_seconds=300, allow_hosts=[PRIVATE], files=files)
        trial = of_arm(world.evaluate(trials=1), "with")[0]
    run = world.json("runs", trial["run_id"])
    assert trial["score"] == 1, run["stderr"]
    assert (run["hosts"], run["refused_hosts"]) == ([f"{PRIVATE}:80", "files.test:443", "plain.test:80"], [])
    assert TOKEN not in json.dumps(run) and "Looking in indexes" in run["stderr"]
    assert all("Proxy-Authorization: Basic bWU6cHJveHktd29yZC0xMjM0\r\n" in head for head in proxy.seen)
