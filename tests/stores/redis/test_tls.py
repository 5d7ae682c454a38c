"""Redis over TLS, with a certificate for 127.0.0.1 that is its own authority."""

import asyncio
import shutil
import subprocess
from contextlib import suppress

import pytest

from a2a_async.errors import StoreUnavailableError
from tests.stores.backends import RedisServer
from tests.stores.backends.redis import SLOT_COUNT, block_until
from tests.stores.records import append_to, create_task, read_all
from tests.support import find_free_port, require_dependency


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """The path of a file with the certificate and its private key."""
    path = tmp_path_factory.mktemp("tls") / "redis.pem"
    program = require_dependency(shutil.which("openssl"), "openssl on the PATH")
    key_options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", path]
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "keyUsage=digitalSignature,keyCertSign"]
    command = [program, "req", "-x509", "-subj", "/CN=redis", *key_options, *extensions, "-out", path]
    subprocess.run(command, check=True, capture_output=True)
    return path


@pytest.fixture(autouse=True)
async def wait_for_sockets(monkeypatch):
    """A connection that is cancelled while it connects closes in the background, and must not outlive its loop."""

    async def record_connection(*arguments, **options):
        reader, writer = await open_connection(*arguments, **options)
        writers.append(writer)
        return reader, writer

    writers = []
    open_connection = asyncio.open_connection
    monkeypatch.setattr(asyncio, "open_connection", record_connection)
    yield
    for writer in writers:
        with suppress(OSError):
            await writer.wait_closed()


@pytest.fixture(params=["rediss", "rediss+cluster"])
def server(request, certificate, tmp_path):
    """A server that requires a client certificate at `tls_url`. As a cluster, it is the only node."""
    port = find_free_port()
    options = ["--tls-port", str(port), "--appendonly", "yes", "--appendfsync", "always"]
    for name in ("cert", "key", "ca-cert"):
        options += [f"--tls-{name}-file", str(certificate)]
    if is_cluster := request.param.endswith("cluster"):
        options += ["--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-port", str(find_free_port())]
    with RedisServer(tmp_path, *options) as server:
        if is_cluster:
            server.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, SLOT_COUNT - 1)
            block_until(lambda: "cluster_state:ok" in str(server.execute_command("CLUSTER", "INFO")), "it serves")
        server.tls_url = f"{request.param}://127.0.0.1:{port}?ssl_certfile={certificate}"
        yield server


async def test_appends_reads_and_notifications_continue_after_a_disconnect(
    server, certificate, open_store, monkeypatch
):
    writer, reader = [await open_store(f"{server.tls_url}&ssl_ca_certs={certificate}") for _ in range(2)]
    data = bytes(range(256)) * 4000
    head = await create_task(writer, "t", data)
    assert await read_all(reader.read_log) == data
    reader.watch_task("t")
    await reader.listener.wait_for_call("append", "t")  # The subscription is confirmed.
    server.execute_command("CLIENT", "KILL", "TYPE", "normal")
    server.execute_command("CLIENT", "KILL", "TYPE", "pubsub")
    await reader.listener.wait_for_call("append", "t")  # It is renewed.
    head = await append_to(writer, head, b"end")
    await reader.listener.wait_for_call("append", "t")
    assert await reader.get_head("t") == head


async def test_an_untrusted_certificate_is_rejected(server, open_store):
    with pytest.raises(StoreUnavailableError, match="certificate verify failed"):
        await open_store(server.tls_url)


@pytest.mark.parametrize("server", ["rediss"], indirect=True)  # A cluster's client resolves `localhost` itself.
async def test_a_certificate_for_another_host_is_rejected(server, certificate, open_store):
    with pytest.raises(StoreUnavailableError, match="Hostname mismatch"):
        await open_store(f"{server.tls_url.replace('127.0.0.1', 'localhost')}&ssl_ca_certs={certificate}")
