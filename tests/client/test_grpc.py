"""What is particular to the client's gRPC transport. tests/behavior covers what all protocols share."""

import asyncio
import subprocess

import grpc
import pytest
from joserfc.jwk import ECKey

from a2a_async import (
    A2AClient,
    A2AConnectionError,
    A2AError,
    A2AServer,
    A2ATimeoutError,
    Agent,
    AgentInterface,
    BearerAuth,
    DiscoveryError,
    EncodingError,
    HTTPStatusError,
    ResponseTooLargeError,
    StreamInterruptedError,
    TaskState,
    UnsupportedOperationError,
)
from a2a_async.client.endpoint import select_endpoint
from a2a_async.client.options import Options
from a2a_async.client.transports import grpc_stream
from a2a_async.client.urls import parse_url
from a2a_async.testing import FlakyProxy, serve
from a2a_async.wire.grpc.codec import MAX_PACKED_SIZE, unpack_events
from tests.agents import (
    FAST_RETRY,
    build_count_text,
    build_limits,
    collect_events,
    read_until_text,
    render_text,
    summarize_events,
)
from tests.support import find_free_port
from tests.wire.test_cards import decode_card

ANY_PORT = "127.0.0.1:0"


async def get_grpc_address(client, url):
    card = await client.discover(url)
    return next(interface.url for interface in card.supported_interfaces if interface.protocol_binding == "GRPC")


def build_card(*interfaces):
    card = decode_card({"name": "A"})
    card.supported_interfaces = [AgentInterface(*fields) for fields in interfaces]
    return card


@pytest.mark.parametrize("protocol", ["grpc", "grpc-0.3", "rest-0.3"])
async def test_only_interface_on_the_card_is_selected(scripted_agent, protocol):
    settings = {"grpc_address": ANY_PORT} if "grpc" in protocol else {}
    async with serve(scripted_agent, protocols=[protocol], **settings) as (client, url):
        assert (await client.run_task(url, "3", skill="count")).text == build_count_text(3)


async def test_loopback_address_bypasses_the_proxy(scripted_agent, monkeypatch):
    monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("no_grpc_proxy", "other.invalid")
    async with serve(scripted_agent, grpc_address=ANY_PORT) as (client, url):
        assert (await client.run_task(url, "hi", protocol="grpc")).text == "hi"


async def test_busy_stream_packs_its_events_and_max_response_size_applies_to_each(scripted_agent, monkeypatch):
    message_sizes = []

    def record_message(data):
        message_sizes.append(len(data))
        return unpack_events(data)

    monkeypatch.setattr(grpc_stream, "unpack_events", record_message)
    async with serve(scripted_agent, grpc_address=ANY_PORT) as (client, url):
        card = await client.discover(url)
        task = await client.run_task(url, "1000", skill="count")
        async with A2AClient(protocol="grpc", max_response_size=1000) as limited_client:
            assert render_text(await collect_events(limited_client.stream_task(card, task))) == build_count_text(1000)
            assert 1000 < max(message_sizes) <= MAX_PACKED_SIZE
            with pytest.raises(ResponseTooLargeError):
                await limited_client.get_task_status(card, task)
            with pytest.raises(ResponseTooLargeError):
                await limited_client.run_task(card, "x" * 2000)


def test_http_binding_is_preferred_to_grpc():
    card = build_card(("a.example:1", "GRPC", "1.0"), ("http://a.example/", "JSONRPC", "1.0"))
    assert select_endpoint(card, parse_url("http://a.example"), Options()).protocol == "1.0"


@pytest.mark.parametrize(
    ("agent_url", "address", "expected_url", "gets_credentials"),
    [
        ("http://a.example", "a.example:1", "http://a.example:1", True),
        ("https://a.example", "a.example:1", "https://a.example:1", True),
        ("http://a.example", "a.example:443", "https://a.example", True),
        ("http://a.example", "grpcs://a.example:1", "https://a.example:1", True),
        ("http://a.example", "dns:///a.example:1", "http://a.example:1", True),
        ("https://a.example", "grpc://a.example:1", "http://a.example:1", False),
        ("https://a.example", "b.example:1", "https://b.example:1", False),
    ],
)
def test_address_and_credential_scope(agent_url, address, expected_url, gets_credentials):
    endpoint = select_endpoint(build_card((address, "GRPC", "1.0")), parse_url(agent_url), Options())
    assert str(endpoint.url) == expected_url
    assert (endpoint.credential_url == endpoint.agent_url) is gets_credentials


async def test_credentials_are_not_sent_to_another_host(scripted_agent):
    port = find_free_port()
    settings = {"grpc_address": f"127.0.0.1:{port}", "grpc_public_url": f"localhost:{port}"}
    async with serve(scripted_agent, auth=BearerAuth({"secret": "ann"}), **settings) as (_, url):
        async with A2AClient(protocol="grpc", auth_token="secret") as client:
            with pytest.raises(DiscoveryError, match="not sent"):
                await client.run_task(url, "hi")
        trusted_origins = [f"http://localhost:{port}"]
        async with A2AClient(protocol="grpc", auth_token="secret", trusted_origins=trusted_origins) as client:
            assert (await client.run_task(url, "hi", skill="echo")).text == "hi"


@pytest.mark.parametrize("protocol", ["grpc", "grpc-0.3"])
async def test_disconnects_lose_and_repeat_nothing(scripted_agent, protocol):
    async with serve(scripted_agent, protocols=[protocol], grpc_address=ANY_PORT) as (client, url):
        expected = summarize_events(await collect_events(client.stream_message(url, "200", skill="count")))
        target = f"http://{await get_grpc_address(client, url)}"
        async with FlakyProxy(target, cut_after=(200, 4000)) as proxy:
            options = {"protocol": protocol, "endpoint": proxy.url, "reconnect": FAST_RETRY}
            for _ in range(3):
                events = await collect_events(client.stream_message(url, "200", skill="count", **options))
                assert summarize_events(events) == expected
    assert proxy.cuts > 20
    assert scripted_agent.run_count == 4


async def test_idempotency_key_runs_a_message_once(scripted_agent):
    async with serve(scripted_agent, grpc_address=ANY_PORT) as (client, url):
        options = {"skill": "echo", "idempotency_key": "k" * 32}
        tasks = [await client.run_task(url, "hi", protocol=name, **options) for name in ("grpc", "grpc")]
    assert (tasks[0].id, scripted_agent.run_count) == (tasks[1].id, 1)


@pytest.mark.usefixtures("stall_free_clock")
async def test_heartbeats_keep_an_idle_stream_open(scripted_agent):
    async with serve(scripted_agent, grpc_address=ANY_PORT, limits=build_limits(heartbeat=0.02)) as (client, url):
        scripted_agent.enqueue_commands("a", lambda task: asyncio.sleep(1.5), "b", None)
        stream = client.stream_message(url, "go", skill="driven", protocol="grpc", idle_timeout=1, reconnect=False)
        assert render_text(await collect_events(stream)) == "ab"


async def test_numbers_are_exact_across_bindings(scripted_agent):
    data = {"count": 3, "id": 2**63 + 1, "ratio": 2.0}
    async with serve(scripted_agent, grpc_address=ANY_PORT) as (client, url):
        task = await client.run_task(url, data, skill="echo", protocol="grpc")
        assert repr(task.data) == repr((await client.get_task_status(url, task)).data) == repr(data)


async def test_value_too_deep_for_protobuf_is_a_clear_error(scripted_agent):
    data = []
    for _ in range(40):
        data = [data]
    async with serve(scripted_agent, grpc_address=ANY_PORT) as (client, url):
        with pytest.raises(EncodingError, match="30 levels"):
            await client.run_task(url, data, skill="echo", protocol="grpc")
        task = await client.run_task(url, data, skill="echo")
        with pytest.raises(UnsupportedOperationError, match="JSON-RPC"):
            await client.get_task_status(url, task, protocol="grpc")


async def test_size_limits_name_the_side_that_applies_them(scripted_agent):
    async with (
        serve(scripted_agent, grpc_address=ANY_PORT, limits=build_limits(max_request_size=20_000)) as (_, url),
        A2AClient(protocol="grpc", max_response_size=10_000) as client,
    ):
        with pytest.raises(HTTPStatusError) as raised:
            await client.submit_task(url, "x" * 30_000, skill="greet")
        assert raised.value.status == 413
        with pytest.raises(ResponseTooLargeError):
            await client.submit_task(url, "x" * 15_000, skill="greet")


async def test_refused_connection_is_never_sent_and_the_next_call_reconnects(scripted_agent):
    address = f"127.0.0.1:{find_free_port()}"
    async with A2AClient(protocol="grpc", endpoint=address) as client:
        with pytest.raises(A2AConnectionError) as raised:
            await client.submit_task(f"http://{address}", "hi")
        assert not raised.value.sent
        async with serve(scripted_agent, grpc_address=address):
            assert (await client.run_task(f"http://{address}", "hi", skill="echo")).text == "hi"


async def test_timeout_is_the_deadline_of_a_unary_call():
    agent = Agent("Slow")

    @agent.skill(direct=True)
    async def wait_forever(task):
        await asyncio.Event().wait()

    async with serve(agent, grpc_address=ANY_PORT) as (client, url):
        await client.discover(url)
        with pytest.raises(A2ATimeoutError):
            await client.submit_task(url, "hi", protocol="grpc", timeout=0.1)


async def test_closing_the_client_ends_its_streams(scripted_agent):
    async with serve(scripted_agent, grpc_address=ANY_PORT) as (client, url):
        scripted_agent.enqueue_commands("a")
        stream = client.stream_message(url, "go", skill="driven", protocol="grpc")
        await read_until_text(stream, "a")
        await client.aclose()
        with pytest.raises(StreamInterruptedError, match="closed"):
            await collect_events(stream)
        with pytest.raises(A2AError, match="closed"):
            await client.get_task_status(url, stream.task, protocol="grpc")


async def test_header_that_is_not_valid_metadata(scripted_agent):
    async with serve(scripted_agent, grpc_address=ANY_PORT) as (client, url):
        with pytest.raises(EncodingError, match="X-Name"):
            await client.run_task(url, "hi", protocol="grpc", headers={"X-Name": "é"})


async def test_signed_extended_card(scripted_agent):
    key = ECKey.generate_key("P-256")
    address = f"127.0.0.1:{find_free_port()}"
    server = A2AServer(
        scripted_agent,
        auth=BearerAuth({"secret": "ann"}),
        grpc_address=address,
        public_url="https://agent.invalid",
        signing_key=key.as_dict(private=True),
        extended_card=lambda card, caller: card,
    )
    options = {"protocol": "grpc", "endpoint": f"http://{address}", "auth_token": "secret"}
    async with serve(server) as (_, url), A2AClient(card_keys=key.as_dict(private=False), **options) as client:
        assert (await client.get_extended_card(url)).name == scripted_agent.name


async def test_mutual_tls(scripted_agent, tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate"
    subject = ["-subj", "/CN=ann", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *subject], cwd=tmp_path, check=True, capture_output=True)
    key = (tmp_path / "key").read_bytes()
    certificate = (tmp_path / "certificate").read_bytes()
    settings = {
        "grpc_address": ANY_PORT,
        "grpc_credentials": grpc.ssl_server_credentials([(key, certificate)], certificate, require_client_auth=True),
        "auth": lambda request: request.context.auth_context()["x509_common_name"][0].decode(),
    }
    async with serve(scripted_agent, **settings) as (untrusting_client, url):
        with pytest.raises(A2AConnectionError, match=r"(?i)handshake"):
            await untrusting_client.submit_task(url, "hi", protocol="grpc")
        async with A2AClient(grpc_credentials=grpc.ssl_channel_credentials(certificate, key, certificate)) as client:
            assert (await client.run_task(url, "hi", skill="echo", protocol="grpc")).state is TaskState.COMPLETED
