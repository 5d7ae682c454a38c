"""Redis test servers: a single node and a cluster."""

import importlib.util
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.support import find_free_port, require_dependency

SLOT_COUNT = 2**14


def block_until(check, description):
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline, f"timed out waiting until {description}"
        time.sleep(0.01)


class RedisServer:
    """A `redis-server` on a free loopback port, which keeps its files in `directory`."""

    def __init__(self, directory, *options):
        require_dependency(importlib.util.find_spec("redis"), "redis-py (the `redis` extra)")
        program = require_dependency(shutil.which("redis-server"), "redis-server on the PATH")
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(directory)]
        self._command += ["--save", "", *options]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        block_until(self._is_ready, "redis-server responds")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def execute_command(self, *arguments):
        import redis

        with redis.Redis("127.0.0.1", self.port, socket_timeout=60) as client:
            return client.execute_command(*arguments)

    def _is_ready(self):
        assert self.process.poll() is None, "redis-server exited during startup"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(b"PING\r\n")
            return not connection.recv(100).startswith(b"-LOADING")
        return False


class RedisCluster:
    """`nodes` are three primaries with a third of the slots each. No node is declared failed within a test."""

    def __init__(self, directory, stack):
        self._directory = directory
        self._stack = stack
        self._members = []
        self.nodes = [self._add_node() for _ in range(3)]
        self.url = self.nodes[0].url.replace("redis", "redis+cluster")
        for index, node in enumerate(self.nodes):
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", index * SLOT_COUNT // 3, (index + 1) * SLOT_COUNT // 3 - 1)
        block_until(self._is_formed, "the cluster has formed")

    def add_replica(self, primary):
        replica = self._add_node()
        block_until(self._is_formed, "the replica has joined")
        replica.execute_command("CLUSTER", "REPLICATE", primary.id)
        self.wait_for_replication(primary, replica)
        return replica

    def wait_for_replication(self, primary, replica):
        offset = primary.execute_command("INFO", "replication")["master_repl_offset"]

        def has_caught_up():
            info = replica.execute_command("INFO", "replication")
            return info.get("master_link_status") == "up" and info["slave_repl_offset"] >= offset

        block_until(has_caught_up, "the replica has caught up")

    def start_slot_move(self, slot, source, target):
        target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)

    def move_keys(self, slot, source, target, limit=10_000):
        if keys := source.execute_command("CLUSTER", "GETKEYSINSLOT", slot, limit):
            source.execute_command("MIGRATE", "127.0.0.1", target.port, "", 0, 60_000, "KEYS", *keys)

    def finish_slot_move(self, slot, source, target):
        self.move_keys(slot, source, target)
        for node in (target, source):
            node.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target.id)

    def _add_node(self):
        bus_port = str(find_free_port())
        options = ["--cluster-enabled", "yes", "--cluster-port", bus_port, "--cluster-node-timeout", "120000"]
        options += ["--cluster-config-file", f"{bus_port}.conf", "--dbfilename", f"{bus_port}.rdb"]
        node = self._stack.enter_context(RedisServer(self._directory, *options, "--repl-diskless-sync-delay", "0"))
        node.id = node.execute_command("CLUSTER", "MYID")
        node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", len(self._members) + 1)
        for member in self._members:
            member.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, bus_port)
        self._members.append(node)
        return node

    def _is_formed(self):
        return all("cluster_state:ok" in str(node.execute_command("CLUSTER", "INFO")) for node in self._members)


@contextmanager
def redis_cluster(directory):
    with RedisServer(directory) as probe:
        require_dependency(probe.execute_command("CONFIG GET", "cluster-port"), "Redis 7 or later")
    with ExitStack() as stack:
        yield RedisCluster(directory, stack)


@pytest.fixture
def redis_server(tmp_path):
    """A server of the test's own, with an append-only file, so that it may be killed and started again."""
    with RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as server:
        yield server
