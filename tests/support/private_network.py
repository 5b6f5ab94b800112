"""Servers of a test's own, at addresses that exist only in the tests' network namespace."""

import fcntl
import functools
import io
import json
import socket
import socketserver
import ssl
import struct
import subprocess
import tarfile
import threading
import zipfile
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.world import write_files

PRIVATE = "10.99.0.1"
MAVEN_PARENT = "<groupId>test</groupId><artifactId>tiny</artifactId><version>1</version>"


def add_address():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run the tests through ./ops/test or ./ops/offline"

    with socket.socket() as control:  # SIOCSIFADDR, on an alias of loopback
        fcntl.ioctl(control, 0x8916, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(PRIVATE)))


@contextmanager
def running(server):
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def file_server(folder, host=PRIVATE, tls=None, port=0):
    """`tls` is a certificate from trustme."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            server.seen.append(self.path)

    if host == PRIVATE:
        add_address()
    server = ThreadingHTTPServer((host, port), functools.partial(Handler, directory=str(folder)))
    server.seen, server.place = [], f"{host}:{server.server_port}"
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.configure_cert(context)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    return running(server)


def publish(site):
    """A page, a git repository, a wheel with a program, an npm package and a Maven parent."""
    wheel, package = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "def main(): print('tiny')")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("tiny-1.dist-info/entry_points.txt", "[console_scripts]\ntiny = tiny:main\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    manifest = {"name": "tiny", "version": "1.0.0", "dist": {"tarball": "https://files.test/tiny.tgz"}}
    write_files(site, {"package/package.json": json.dumps(manifest), "page": "hello"})
    with tarfile.open(fileobj=package, mode="w:gz") as archive:
        archive.add(site / "package", "package")
    listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
    files = {"simple/tiny/tiny-1-py3-none-any.whl": wheel.getvalue(), "tiny.tgz": package.getvalue()}
    pom = f"<project><modelVersion>4.0.0</modelVersion>{MAVEN_PARENT}<packaging>pom</packaging></project>"
    write_files(site, files | {"npm/tiny": json.dumps(listing), "maven/test/tiny/1/tiny-1.pom": pom})
    git = (
        "git init -q && git -c user.name=t -c user.email=t@t.test commit -qm x --allow-empty && git update-server-info"
    )
    subprocess.run(git, shell=True, cwd=site, check=True, env={"PATH": "/usr/bin:/bin"})


def company_proxy(routes, status=None):
    """It alone knows the names in `routes`, each of which stands for a server's address. Or it answers `status`."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            head = self.request.recv(65536)
            server.seen.append(head.decode("latin-1"))
            if status:
                self.request.sendall(b"HTTP/1.1 %d No\r\n\r\n" % status)
                return
            method, target, _ = head.decode("latin-1").split(" ", 2)
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            with socket.create_connection(routes[url.hostname]) as upstream:
                if method == "CONNECT":
                    self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    upstream.sendall(head.replace(target.encode(), url.path.encode(), 1))
                threading.Thread(target=_copy, args=(self.request, upstream), daemon=True).start()
                _copy(upstream, self.request)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.daemon_threads, server.seen = True, []
    return running(server)


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
