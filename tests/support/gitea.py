"""A real Gitea on loopback. A test module that imports the `gitea` fixture gets one server for all its tests."""

import base64
import getpass
import itertools
import os
import shutil
import socket
import subprocess

import httpx
import pytest

from tests.support.world import wait_until

AUTHOR, REVIEWER = "author", "reviewer"

SETTINGS = """\
RUN_USER = {user}
WORK_PATH = {root}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
; So that every list of any length needs a second page.
MAX_RESPONSE_ITEMS = 2
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


class Gitea:
    def __init__(self, root):
        program = shutil.which("gitea")
        assert program, "gitea is not installed; ./ops/test installs it"
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self._names = itertools.count(1)
        self._http = httpx.Client(base_url=f"{self.url}/api/v1", timeout=120, trust_env=False)
        (root / "app.ini").write_text(SETTINGS.format(user=getpass.getuser(), root=root, port=port))
        command = [program, "--work-path", root, "--config", root / "app.ini"]
        env = {"PATH": os.environ["PATH"], "HOME": str(root), "USER": getpass.getuser()}
        with open(root / "log.txt", "wb") as log:
            self._process = subprocess.Popen([*command, "web"], env=env, stdout=log, stderr=log)
        try:
            wait_until(lambda: self._process.poll() is not None or self._answers(), seconds=180)
            assert self._process.poll() is None, (root / "log.txt").read_text()
            create = [*command, "admin", "user", "create", "--admin", "--must-change-password=false"]
            details = ["--username", AUTHOR, "--password", "pass-word-1", "--email", f"{AUTHOR}@example.invalid"]
            subprocess.run([*create, *details], env=env, check=True, capture_output=True)
            self.tokens = {AUTHOR: self.new_token(AUTHOR)}
            account = {"password": "pass-word-1", "email": f"{REVIEWER}@example.invalid", "must_change_password": False}
            self.api("POST", "/admin/users", username=REVIEWER, **account)
            self.tokens[REVIEWER] = self.new_token(REVIEWER)
        except BaseException:
            self.close()
            raise

    def _answers(self):
        try:
            return self._http.get("/version").is_success
        except httpx.TransportError:
            return False

    def new_token(self, user, *scopes):
        body = {"name": f"token-{next(self._names)}", "scopes": scopes or ["all"]}
        reply = self._http.post(f"/users/{user}/tokens", json=body, auth=(user, "pass-word-1"))
        return reply.raise_for_status().json()["sha1"]

    def send(self, method, path, user=AUTHOR, **body):
        headers = {"Authorization": f"token {self.tokens[user]}"}
        return self._http.request(method, path, json=body or None, headers=headers)

    def api(self, method, path, user=AUTHOR, **body):
        reply = self.send(method, path, user, **body)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def new_repo(self, private=False, readme=False):
        name = f"repo{next(self._names)}"
        self.api("POST", "/user/repos", name=name, private=private, auto_init=readme, default_branch="main")
        self.api("PUT", f"/repos/{AUTHOR}/{name}/collaborators/{REVIEWER}", permission="write")
        return Hosted(self, f"{AUTHOR}/{name}")

    def close(self):
        self._process.kill()
        self._process.wait()
        self._http.close()


class Hosted:
    """One repository there."""

    def __init__(self, server, name):
        self.server, self.name = server, name
        self.url = f"{server.url}/{name}.git"

    def api(self, method, path, user=AUTHOR, **body):
        return self.server.api(method, f"/repos/{self.name}{path}", user, **body)

    def all(self, path):
        pages = (self.api("GET", f"{path}{'&' if '?' in path else '?'}page={n}") for n in itertools.count(1))
        return [item for page in itertools.takewhile(bool, pages) for item in page]

    def git(self, world, *arguments):
        """Git with the author's login, which Harness never sees."""
        login = base64.b64encode(f"{AUTHOR}:{self.server.tokens[AUTHOR]}".encode()).decode()
        return world.git("-c", f"http.extraHeader=Authorization: Basic {login}", *arguments)

    def push(self, world, folder, branch="main"):
        self.git(world, "-C", folder, "push", "-q", self.url, f"HEAD:refs/heads/{branch}")
        head = world.git("-C", folder, "rev-parse", "HEAD")
        # Gitea takes note of a push in the background.
        wait_until(lambda: not self.api("GET", "")["empty"])
        path = f"/repos/{self.name}/branches/{branch}"
        wait_until(lambda: self.server.send("GET", path).json().get("commit", {}).get("id") == head)
        return head

    def statuses(self, commit):
        """Oldest first."""
        return sorted(self.all(f"/statuses/{commit}"), key=lambda status: status["id"])

    def pulls(self):
        return sorted(self.all("/pulls?state=all"), key=lambda pull: pull["number"])

    def merge(self, number, style="merge"):
        path = f"/repos/{self.name}/pulls/{number}/merge"
        wait_until(lambda: self.server.send("POST", path, Do=style).is_success)  # Refused until checked for conflicts.
        return self.api("GET", f"/pulls/{number}")["merge_commit_sha"]


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    server = Gitea(tmp_path_factory.mktemp("gitea"))
    yield server
    server.close()
