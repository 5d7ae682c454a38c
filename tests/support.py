"""Finds the dependencies of tests: ports, programs and peer environments."""

import os
import shutil
import socket
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from random import SystemRandom

import pytest

NODE_MODULES = Path(__file__).parent / "node_modules"

# Below the kernel's ephemeral range, and disjoint between the workers of pytest-xdist.
_WORKER_INDEX = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = range(10_000 + _WORKER_INDEX, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
_port_sequence = cycle(SystemRandom().sample(_PORTS, len(_PORTS)))


def require_dependency(dependency, description):
    """Return `dependency`. If it is missing, skip the test, or fail it in CI, naming `description`."""
    if not dependency:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {description}")
    return dependency


def find_free_port():
    """Return a port that no other test or outgoing connection takes, even while its server is down."""
    for port in islice(_port_sequence, 1000):
        with socket.socket() as sock, suppress(OSError):
            sock.bind(("127.0.0.1", port))
            return port
    raise OSError("There is no free port")


def find_node():
    """Return the path of Node.js. A script under tests/ can import the packages of tests/package.json."""
    require_dependency(NODE_MODULES.is_dir(), "the JavaScript peers: npm ci --prefix tests")
    return require_dependency(shutil.which("node"), "Node.js on the PATH")


def find_peer_python(variable_name):
    """Return the interpreter of a peer's virtual environment, from the environment variable that .ci/run sets."""
    return require_dependency(os.environ.get(variable_name), f"{variable_name}, as .ci/run sets it")
