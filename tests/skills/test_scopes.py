"""`scopes=` and `task.claims`."""

import asyncio

import pytest

from a2a_async import A2AClient, A2AServer, Agent, BearerAuth, HTTPStatusError, Identity, InputRequired
from tests.agents import collect_events
from tests.front_ends import FRONT_ENDS
from tests.support import find_free_port

IDENTITIES = {
    "full-token": Identity("ada", {"scope": "orders:read orders:write", "email": "ada@example.com"}),
    "read-token": Identity("ada", {"scp": ["orders:read"]}),
    "bare-token": "ada",
}
AUTH = BearerAuth(IDENTITIES)


@pytest.fixture(params=FRONT_ENDS)
def serve(request):
    return FRONT_ENDS[request.param]


def build_headers(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def agent():
    agent = Agent("Shop")

    @agent.skill(scopes=["orders:read", "orders:write"])
    async def refund(task, order_id: int):
        return task.claims["email"] if task.message.text == "yes" else InputRequired("Sure?")

    @agent.skill(scopes="orders:write", direct=True)
    async def close(task):
        return "closed"

    @agent.skill
    async def browse(task):
        return dict(task.claims)

    return agent


async def test_scopes_are_enforced_for_new_messages_and_follow_ups(agent, serve, protocol):
    async with serve(agent, auth=AUTH) as (client, url):

        def send_message(token, content, **options):
            return client.run_task(url, content, headers=build_headers(token), protocol=protocol, **options)

        task = await send_message("full-token", "7")
        for content, options in [
            ("7", {}),  # routed by its data
            ("invalid", {"skill": "refund"}),  # authorization precedes validation
            ("x", {"skill": "close"}),
            ("yes", {"task_id": task.id}),
            ("yes", {"task_id": task.id, "skill": "browse"}),
        ]:
            with pytest.raises(HTTPStatusError, match="scope: orders:write") as caught:
                await send_message("read-token", content, **options)
            assert caught.value.status == 403
        assert (await send_message("full-token", "yes", task_id=task.id)).text == "ada@example.com"
        assert (await send_message("bare-token", "x", skill="browse")).data == {}


async def test_scopes_are_enforced_over_grpc(agent, serve):
    address = f"127.0.0.1:{find_free_port()}"
    async with (
        serve(agent, auth=AUTH, grpc_address=address) as (_, url),
        A2AClient(protocol="grpc", trusted_origins=[f"http://{address}"]) as client,
    ):
        task = await client.run_task(url, "7", headers=build_headers("full-token"))
        with pytest.raises(HTTPStatusError, match="scope: orders:write") as caught:
            await client.run_task(url, "yes", task_id=task.id, headers=build_headers("read-token"))
    assert caught.value.status == 403


async def test_claims_and_input_survive_a_durable_recovery_and_the_token_is_not_stored(serve, tmp_path):
    agent = Agent("Shop")
    started = asyncio.Event()

    @agent.skill(durable=True, scopes=["orders:write"])
    async def refund(task, order_id: int):
        if task.deps == "first server":
            started.set()
            await asyncio.Future()
        return f"{order_id} {task.claims['email']} {task.deps}"

    settings = {"auth": AUTH, "store": f"sqlite:///{tmp_path}/tasks.db"}
    async with serve(agent, deps="first server", **settings) as (client, url):
        task = await client.submit_task(url, "7", headers=build_headers("full-token"))
        await started.wait()
    async with serve(agent, deps="second server", **settings) as (client, url):
        await collect_events(stream := client.stream_task(url, task.id, headers=build_headers("read-token")))
    assert stream.task.text == "7 ada@example.com second server"
    assert not any(b"full-token" in path.read_bytes() for path in tmp_path.iterdir())


async def test_the_card_declares_the_scopes(agent, serve):
    async with serve(agent, auth=AUTH) as (client, url):
        refund, _, browse = (await client.discover(url)).skills
    assert refund.security_requirements == [{"schemes": {"bearer": {"list": ["orders:read", "orders:write"]}}}]
    assert browse.security_requirements == []


def test_scopes_require_auth(agent):
    with pytest.raises(ValueError, match="'refund' requires scopes"):
        A2AServer(agent)
