"""What is particular to the gRPC front end, seen through a2a-sdk's generated stubs."""

import asyncio
from contextlib import asynccontextmanager

import grpc
import pytest
from a2a.types import a2a_pb2, a2a_pb2_grpc
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from a2a_async import A2AServer, AgentExtension, BearerAuth, TaskState
from a2a_async.server.grpc_settings import GrpcSettings
from a2a_async.testing import FlakyProxy, serve
from tests.agents import ScriptedAgent, build_limits, wait_until
from tests.support import find_free_port

Code = grpc.StatusCode
FIXED_WINDOW = [("grpc.http2.bdp_probe", 0)]  # The flow-control window does not grow to fit an unread reply.


def build_request(skill, text="hi", **fields):
    message = {"message_id": "m", "role": "ROLE_USER", "parts": [{"text": text}], "metadata": {"skill": skill}}
    return a2a_pb2.SendMessageRequest(message=message, **fields)


@asynccontextmanager
async def serve_grpc(agent, **settings):
    """Serve `agent` with no HTTP application, and yield the server, its address and a stub."""
    address = f"127.0.0.1:{find_free_port()}"
    server = A2AServer(agent, grpc_address=address, **{"limits": build_limits(), **settings})
    await server.start_serving()
    try:
        async with grpc.aio.insecure_channel(address) as channel:
            yield server, address, a2a_pb2_grpc.A2AServiceStub(channel)
    finally:
        await server.stop_serving()


async def get_status_code(call):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await (call.read() if hasattr(call, "read") else call)
    return raised.value.code()


async def test_stream_without_the_resume_extension_has_only_standard_fields(scripted_agent):
    async with serve_grpc(scripted_agent, limits=build_limits(heartbeat=0.002)) as (_, _, stub):
        scripted_agent.enqueue_commands("a", lambda task: asyncio.sleep(0.05), None)
        events = [event async for event in stub.SendStreamingMessage(build_request("driven"))]
    for event in events:
        size = event.ByteSize()
        event.DiscardUnknownFields()
        assert event.ByteSize() == size > 0
    assert events[-1].status_update.status.state == a2a_pb2.TASK_STATE_COMPLETED


async def test_auth_applies_to_unary_and_streaming_calls(scripted_agent):
    async with serve_grpc(scripted_agent, auth=BearerAuth({"a": "ann", "b": "bob"})) as (_, _, stub):
        for method in (stub.SendMessage, stub.SendStreamingMessage):
            assert await get_status_code(method(build_request("echo"))) is Code.UNAUTHENTICATED
        assert scripted_agent.run_count == 0
        task = (await stub.SendMessage(build_request("echo"), metadata=[("authorization", "Bearer a")])).task
        other_call = stub.GetTask(a2a_pb2.GetTaskRequest(id=task.id), metadata=[("authorization", "Bearer b")])
        assert await get_status_code(other_call) is Code.NOT_FOUND


async def test_auth_function_gets_metadata_address_and_context(scripted_agent):
    seen = []

    def identify_caller(request):
        seen.append((request.address, request.context.peer().partition(":")[0]))
        return request.headers.get("X-User")

    async with serve_grpc(scripted_agent, auth=identify_caller) as (_, _, stub):
        await stub.SendMessage(build_request("echo"), metadata=[("x-user", "ann"), ("trace-bin", b"\xff")])
    assert seen == [("127.0.0.1", "ipv4")]


async def test_version_and_required_extension_are_checked():
    agent = ScriptedAgent(extensions=[AgentExtension("urn:test", required=True)])
    extension = ("a2a-extensions", "urn:test")
    async with serve_grpc(agent) as (_, _, stub):
        assert await get_status_code(stub.SendMessage(build_request("echo"))) is Code.FAILED_PRECONDITION
        call = stub.SendMessage(build_request("echo"), metadata=[extension, ("a2a-version", "9.0")])
        assert await get_status_code(call) is Code.UNIMPLEMENTED
        call = stub.SendMessage(build_request("echo"), metadata=[extension])
        assert (await call.trailing_metadata())["a2a-extensions"] == "urn:test"
    assert agent.run_count == 1


@pytest.mark.parametrize(
    ("limits", "metadata", "expected_code"),
    [
        ({"max_request_size": 1000}, {"a": "x" * 1000}, Code.RESOURCE_EXHAUSTED),
        ({"max_request_values": 100}, {"a": [1] * 100}, Code.RESOURCE_EXHAUSTED),
        ({"max_depth": 6}, {"a": [[[[[[[1]]]]]]]}, Code.INVALID_ARGUMENT),
    ],
    ids=["size", "values", "depth"],
)
async def test_request_limits(scripted_agent, limits, metadata, expected_code):
    async with serve_grpc(scripted_agent, limits=build_limits(**limits)) as (_, _, stub):
        await stub.SendMessage(build_request("echo"))
        assert await get_status_code(stub.SendMessage(build_request("echo", metadata=metadata))) is expected_code


async def test_rate_limit(scripted_agent):
    async with serve_grpc(scripted_agent, limits=build_limits(max_requests_per_second=0.001)) as (_, _, stub):
        await stub.SendMessage(build_request("echo"))
        assert await get_status_code(stub.SendMessage(build_request("echo"))) is Code.RESOURCE_EXHAUSTED


async def test_invalid_message_is_invalid_argument(scripted_agent):
    async with serve_grpc(scripted_agent) as (_, address, _), grpc.aio.insecure_channel(address) as channel:
        call = channel.unary_unary("/lf.a2a.v1.A2AService/SendMessage")(b"\xff\xff")
        assert await get_status_code(call) is Code.INVALID_ARGUMENT


async def test_cancelled_calls_release_their_streams_and_tasks_continue(scripted_agent):
    async with serve_grpc(scripted_agent) as (server, _, stub):
        unary_call = stub.SendMessage(build_request("driven"))
        stream = stub.SendStreamingMessage(build_request("driven"))
        await stream.read()
        await wait_until(lambda: scripted_agent.run_count == 2)
        unary_call.cancel()
        stream.cancel()
        await wait_until(lambda: server.stats().open_streams == 0)
        scripted_agent.enqueue_commands(None, None)
        await wait_until(lambda: server.stats().completed == 2)
        assert server.stats().disconnected == 1


async def test_burst_of_calls_is_queued_and_not_rejected(scripted_agent):
    """By default, gRPC rejects calls at random once 1,000 are waiting for the event loop to accept them."""
    async with serve_grpc(scripted_agent) as (_, address, stub):
        request = a2a_pb2.GetTaskRequest(id=(await stub.SendMessage(build_request("echo"))).task.id)
        with grpc.insecure_channel(address) as channel:
            get_task = a2a_pb2_grpc.A2AServiceStub(channel).GetTask
            calls = [get_task.future(request) for _ in range(1500)]  # The event loop is blocked meanwhile.
            codes = await asyncio.to_thread(lambda: {call.code() for call in calls})
    assert codes == {Code.OK}


async def test_stalled_reader_is_disconnected(scripted_agent):
    async with serve_grpc(scripted_agent, limits=build_limits(write_timeout=0.1)) as (server, _, stub):
        stream = stub.SendStreamingMessage(build_request("driven"))
        await stream.read()
        scripted_agent.enqueue_commands(*["x" * 2**20] * 40, None)
        await wait_until(lambda: server.stats().stalled == 1 and server.stats().open_streams == 0)
        with pytest.raises(grpc.aio.AioRpcError):
            while await stream.read() is not grpc.aio.EOF:
                pass


async def test_shutdown_ends_a_subscription_with_unavailable(scripted_agent):
    async with serve_grpc(scripted_agent) as (server, _, stub):
        task = (await stub.SendMessage(build_request("ask"))).task
        stream = stub.SubscribeToTask(a2a_pb2.SubscribeToTaskRequest(id=task.id))
        await stream.read()
        await server.stop_serving()
        assert await get_status_code(stream) is Code.UNAVAILABLE


async def test_health_reports_serving_until_the_server_drains(scripted_agent):
    request = health_pb2.HealthCheckRequest(service="lf.a2a.v1.A2AService")
    statuses = health_pb2.HealthCheckResponse
    async with (
        serve_grpc(scripted_agent, auth=BearerAuth({"a": "ann"})) as (server, address, _),
        grpc.aio.insecure_channel(address) as channel,
    ):
        health = health_pb2_grpc.HealthStub(channel)
        watch = health.Watch(request)
        assert (await health.Check(request)).status == (await watch.read()).status == statuses.SERVING
        stopping = asyncio.create_task(server.stop_serving())
        assert (await watch.read()).status == statuses.NOT_SERVING
        watch.cancel()
        await stopping


async def test_reflection_describes_every_service(scripted_agent):
    def count_methods(address):
        with grpc.insecure_channel(address) as channel:
            database = ProtoReflectionDescriptorDatabase(channel)
            pool = DescriptorPool(database)
            return {name: len(pool.FindServiceByName(name).methods) for name in database.get_services()}

    async with serve_grpc(scripted_agent, protocols=["grpc", "grpc-0.3"]) as (_, address, _):
        method_counts = await asyncio.to_thread(count_methods, address)
    assert (method_counts["lf.a2a.v1.A2AService"], method_counts["a2a.v1.A2AService"]) == (11, 10)
    assert "grpc.health.v1.Health" in method_counts


async def test_port_is_shared_only_on_a_shared_store(scripted_agent, tmp_path):
    store = f"sqlite:///{tmp_path}/tasks.db"
    async with serve_grpc(scripted_agent, store=store) as (_, address, _):
        async with serve(scripted_agent, grpc_address=address, store=store) as (client, url):
            assert (await client.run_task(url, "hi", skill="echo", protocol="grpc")).state is TaskState.COMPLETED
        with pytest.raises(OSError, match="in use"):
            await A2AServer(scripted_agent, grpc_address=address).start_serving()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grpc_address": "50051"}, "host and a port"),
        ({"protocols": ["grpc"]}, "grpc_address"),
        ({"grpc_public_url": "agent.example:443"}, "grpc_address"),
    ],
)
def test_invalid_settings(scripted_agent, settings, message):
    with pytest.raises(ValueError, match=message):
        A2AServer(scripted_agent, **settings)


@pytest.mark.parametrize(
    ("address", "uses_tls", "agent_url", "expected"),
    [
        ("127.0.0.1:1", False, "http://localhost/", "127.0.0.1:1"),
        ("0.0.0.0:1", False, "http://agent.example:8000/a", "agent.example:1"),
        ("[::]:1", False, "http://[::1]:8000/", "[::1]:1"),
        ("0.0.0.0:1", True, "https://agent.example/", "agent.example:1"),
        ("0.0.0.0:1", True, "http://agent.example/", "https://agent.example:1"),
        ("0.0.0.0:1", False, "https://agent.example/", "http://agent.example:1"),
        ("0.0.0.0:1", False, None, None),
    ],
)
def test_advertised_address(address, uses_tls, agent_url, expected):
    assert GrpcSettings(address, uses_tls or None, None).build_interface_url(agent_url) == expected


@asynccontextmanager
async def serve_large_task(agent, **limits):
    """Yield the server's address, a stub, and the GetTask request of a task of 3 MiB."""
    async with serve_grpc(agent, limits=build_limits(max_reply_bytes=2**22, **limits)) as (_, address, stub):
        agent.enqueue_commands(*["x" * 2**20] * 3, None)
        task = (await stub.SendMessage(build_request("driven"))).task
        yield address, stub, a2a_pb2.GetTaskRequest(id=task.id)


async def wait_until_task_is_returned(stub, request):
    async with asyncio.timeout(20):
        while await stub.GetTask(request).code() is not Code.OK:
            await asyncio.sleep(0.01)


async def test_an_unread_reply_counts_against_max_reply_bytes(scripted_agent):
    async with (
        serve_large_task(scripted_agent) as (address, stub, request),
        grpc.aio.insecure_channel(address, options=FIXED_WINDOW) as channel,
    ):
        unread_call = channel.unary_stream("/lf.a2a.v1.A2AService/GetTask")(request.SerializeToString())
        await unread_call.initial_metadata()
        assert await get_status_code(stub.GetTask(request)) is Code.UNAVAILABLE
        assert await stub.SendMessage(build_request("echo", "x" * 2**20))
        assert len(await unread_call.read()) > 3 * 2**20
        await wait_until_task_is_returned(stub, request)


async def test_a_frozen_caller_is_disconnected_and_its_reply_released(scripted_agent, caplog):
    """grpcio logs the failed send as an error."""
    async with (
        serve_large_task(scripted_agent, write_timeout=1) as (address, stub, request),
        FlakyProxy(f"http://{address}", cut_after=(10_000, 10_000), faults=("stall",)) as proxy,
        grpc.aio.insecure_channel(proxy.url.removeprefix("http://"), options=FIXED_WINDOW) as channel,
    ):
        frozen_call = a2a_pb2_grpc.A2AServiceStub(channel).GetTask(request)
        await wait_until(lambda: proxy.cuts)
        await wait_until_task_is_returned(stub, request)
        assert not frozen_call.done()
