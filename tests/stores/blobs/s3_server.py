"""A real S3 server on loopback: SeaweedFS, whose program is `weed`."""

import json
import os
import shutil
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

import pytest

from tests.support import find_free_port, require_dependency

BUCKET = "files"
ACCESS_KEY = "test-access-key"
SECRET_KEY = "test-secret-key"


def build_command(program, directory, ports):
    identity = {
        "name": "test",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin"],
    }
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [program, "server", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3", f"-s3.config={directory}/s3.json", "-s3.port.iceberg=0", "-master.peers=none"]
    command += ["-volume.minFreeSpace=0", "-volume.max=100"]
    command += [f"-{service}.localSocket={directory}/{service}.sock" for service in ("filer", "s3")]
    for service, port in ports.items():
        command += [f"-{service}.port={port}", f"-{service}.port.grpc={find_free_port()}"]
    return command


def wait_for_response(process, port, method, path):
    """Repeat a request until it succeeds."""
    while True:
        assert process.poll() is None, "weed exited during startup"
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request(method, path, b"x" if method == "PUT" else None)
            if connection.getresponse().status < 300:
                return
        time.sleep(0.05)


@contextmanager
def run_s3_server(directory):
    """Yield the environment variables that configure a client of the server."""
    program = require_dependency(shutil.which("weed"), "SeaweedFS (`weed`) on the PATH")
    ports = {service: find_free_port() for service in ("master", "volume", "filer", "s3")}
    command = build_command(program, directory, ports)
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            # A bucket is a directory of the filer.
            wait_for_response(process, ports["filer"], "PUT", f"/buckets/{BUCKET}/marker")
            wait_for_response(process, ports["s3"], "GET", "/healthz")
            yield {
                "AWS_ENDPOINT": f"http://127.0.0.1:{ports['s3']}",
                "AWS_ALLOW_HTTP": "true",
                "AWS_ACCESS_KEY_ID": ACCESS_KEY,
                "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            }
        finally:
            process.kill()


@pytest.fixture(scope="session")
def s3_environment(tmp_path_factory):
    with run_s3_server(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def s3_url(s3_environment, monkeypatch):
    """A prefix of the test's own. The environment names only the loopback server and its static credentials."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return f"s3://{BUCKET}/{os.urandom(8).hex()}"
