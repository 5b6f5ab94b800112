import shutil
import signal
import socket

import pytest
from hypothesis import settings

from tests.support import forking
from tests.support.model_server import ModelServer
from tests.support.real_agents import Trials
from tests.support.world import World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")
# A shell starts a background job with SIGINT ignored, and every command under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        parts = item.path.relative_to(item.config.rootpath).parts
        if {"e2e", "faults"} & set(parts) or {"real_program", "backend", "gitea"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def fork_server():
    with forking.fork_server() as address:
        yield address


@pytest.fixture
def world(tmp_path, fork_server):
    world = World(tmp_path / "wörld 1", fork_server)
    yield world
    world.close()


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, world):
    world.configure(eval={"sandbox": request.param})
    return request.param


@pytest.fixture
def serve():
    """Starts scripted model servers."""
    servers = []

    def start(script, tls=None):
        servers.append(ModelServer(script, tls))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def real_program():
    """Finds a real agent or server. A missing one fails the test, and so does a network beyond loopback."""

    def find(name):
        assert [n for _, n in socket.if_nameindex()] == ["lo"], "run the tests through ./ops/test or ./ops/offline"
        path = shutil.which(name)
        assert path, f"{name} is not installed; ./ops/test installs it"
        return path

    return find


@pytest.fixture
def dead_url():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def trials(tmp_path, real_program, dead_url):
    return Trials(tmp_path, real_program, f"{dead_url}/mcp")
