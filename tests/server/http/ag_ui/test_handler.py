"""Threads, repeated runs, auth, limits and invalid input, under both front ends."""

import asyncio
import json
from base64 import b64encode
from uuid import uuid4

import aiohttp
import pytest

from a2a_async import A2AServer, Agent, Auth, Identity, InputRequired, Limits

USER_MESSAGE = {"id": "m1", "role": "user", "content": "hi"}


class HeaderAuth(Auth):
    async def identify(self, request):
        name = request.headers.get("X-User")
        return name and Identity(name, {"scope": "admin" if name == "root" else ""})


class ChatAgent(Agent):
    def __init__(self):
        super().__init__("Chat")
        self.tasks = []
        self.release_event = asyncio.Event()
        self.skill(self.count_messages)
        self.skill(self.wait_for_release)

    async def count_messages(self, task):
        self.tasks.append(task)
        async with task.open_conversation() as conversation:
            return f"{len(conversation.messages)} earlier"

    async def wait_for_release(self, task):
        self.tasks.append(task)
        await task.emit("STATE_SNAPSHOT", {"snapshot": {"changed": True}})
        await task.emit("THINKING_START", {"content": "Hm"})
        await task.write("Before, ")
        await task.emit("waiting")
        await self.release_event.wait()
        await task.write("after")


@pytest.fixture
def agent():
    return ChatAgent()


async def post_run(url, headers=None, **fields):
    body = {"threadId": str(uuid4()), "runId": "r1", "messages": [USER_MESSAGE], **fields}
    async with aiohttp.ClientSession() as session, session.post(f"{url}/ag-ui", json=body, headers=headers) as response:
        return response.status, await response.text()


async def test_a_thread_is_a_conversation(serve, agent, thread):
    async with serve(agent, ag_ui=True) as (client, url):
        await thread.run_agent(url, "one")
        run = await thread.run_agent(url, "two")
        assert run.get_contents() == ["0 earlier", "2 earlier"]
        assert (await client.run_task(url, "three", context_id=thread.id)).text == "4 earlier"


async def test_the_skill_gets_attachments_and_the_other_fields(serve, agent, thread):
    content = [
        {"type": "text", "text": "Look"},
        {
            "type": "image",
            "source": {"type": "data", "value": b64encode(b"PNG").decode(), "mimeType": "image/png"},
            "metadata": {"filename": "a.png"},
        },
        {"type": "document", "source": {"type": "url", "value": "https://files.example/a.pdf"}},
    ]
    fields = {"runId": "r1", "context": [{"description": "page", "value": "home"}], "forwardedProps": {"a": 1}}
    async with serve(agent, ag_ui=True) as (_, url):
        await thread.run_agent(url, content, **fields)
    [task] = agent.tasks
    text, image, document = task.message.parts
    assert (text.text, image.raw, image.filename, image.media_type) == ("Look", b"PNG", "a.png", "image/png")
    assert document.url == "https://files.example/a.pdf"
    assert task.metadata == {"agUi": {**fields, "state": {}, "tools": []}}


@pytest.mark.parametrize("has_finished", [False, True])
async def test_a_dropped_run_continues_and_its_run_id_reattaches(serve, agent, thread, has_finished):
    parameters = {"runId": "r1", "forwardedProps": {"skill": "wait_for_release"}}
    async with serve(agent, ag_ui=True) as (client, url):
        dropped = await thread.try_run(url, "hi", abortAt="waiting", **parameters)
        assert (dropped.get_contents(), dropped.state) == (["Before, "], {"changed": True})
        if not has_finished:
            assert (await thread.try_run(url, abortAt="waiting", **parameters)).messages == dropped.messages
        agent.release_event.set()
        if has_finished:
            assert [event async for event in client.stream_task(url, agent.tasks[0].id)]
        run = await thread.run_agent(url, **parameters)
    assert [message["content"] for message in run.messages] == ["hi", "Hm", "Before, after"]
    assert len(agent.tasks) == 1


async def test_a_repeated_run_keeps_reasoning_after_the_text_that_precedes_it(serve, thread):
    agent = Agent("Test")
    release_event = asyncio.Event()

    @agent.skill
    async def write_answer(task):
        await task.write("Before")
        await task.emit("THINKING_START", {"content": "Hm"})
        await task.emit("waiting")
        await release_event.wait()

    async with serve(agent, ag_ui=True) as (_, url):
        await thread.try_run(url, "hi", runId="r1", abortAt="waiting")
        release_event.set()
        run = await thread.run_agent(url, runId="r1")
    assert [message["content"] for message in run.messages] == ["hi", "Before", "Hm"]


async def test_concurrent_repeats_run_once(serve, agent):
    thread_id = str(uuid4())
    async with serve(agent, ag_ui=True) as (_, url):
        responses = await asyncio.gather(*(post_run(url, threadId=thread_id) for _ in range(5)))
        other_message = USER_MESSAGE | {"content": "other"}
        status, text = await post_run(url, threadId=thread_id, messages=[other_message])
    assert (len(set(responses)), responses[0][0], len(agent.tasks)) == (1, 200, 1)
    assert status == 400 and "other content" in text


async def test_cancelling_an_interrupt_does_not_run_its_message_again(serve, agent):
    @agent.skill
    async def ask(task):
        agent.tasks.append(task)
        return InputRequired("Sure?")

    fields = {"threadId": str(uuid4()), "forwardedProps": {"skill": "ask"}}
    async with serve(agent, ag_ui=True) as (_, url):
        _, text = await post_run(url, **fields)
        [interrupt] = json.loads(text.rpartition("data: ")[2])["outcome"]["interrupts"]
        resume = [{"interruptId": interrupt["id"], "status": "cancelled"}]
        _, text = await post_run(url, runId="r2", resume=resume, **fields)
    assert ('"outcome":{"type":"cancelled"}' in text, len(agent.tasks)) == (True, 1)


async def test_cancelling_the_task_cancels_the_run(serve, agent, thread):
    parameters = {"runId": "r1", "forwardedProps": {"skill": "wait_for_release"}}
    async with serve(agent, ag_ui=True) as (client, url):
        dropped = await thread.try_run(url, "hi", abortAt="waiting", **parameters)
        await client.cancel_task(url, dropped.events[0]["metadata"]["taskId"])
        assert (await thread.run_agent(url, **parameters)).events[-1]["outcome"] == {"type": "cancelled"}


@pytest.mark.parametrize("durable", [False, True])
async def test_a_shutdown_is_a_run_error(serve, thread, durable):
    agent = Agent("Test")
    started = asyncio.Event()

    @agent.skill(durable=durable)
    async def wait_forever(task):
        await task.write("Partial")
        started.set()
        await asyncio.Future()

    server = A2AServer(agent, ag_ui=True, limits=Limits(shutdown_grace=0))
    async with serve(server) as (_, url):
        pending_run = asyncio.create_task(thread.run_agent(url, "hi"))
        await started.wait()
        await server.stop_serving()
        assert (await pending_run).events[-1]["type"] == "RUN_ERROR"


async def test_a_run_id_reattaches_to_a_durable_task_on_another_replica(serve, thread, tmp_path):
    agent = Agent("Test")
    texts = ["First attempt", "Second attempt"]

    @agent.skill(durable=True)
    async def tell_story(task):
        async def call_model():
            await task.write(texts.pop(0))
            if texts:
                await task.emit("waiting")
                await asyncio.Future()

        await task.run_step(call_model)

    settings = {"ag_ui": True, "store": f"sqlite:///{tmp_path}/tasks.db"}
    async with serve(agent, **settings) as (_, url):
        dropped = await thread.try_run(url, "hi", runId="r1", abortAt="waiting")
    async with serve(agent, **settings) as (_, url):
        run = await thread.run_agent(url, runId="r1")
    assert (dropped.get_contents(), run.get_contents()) == (["First attempt"], ["Second attempt"])


async def test_auth_and_scopes_apply_and_threads_are_private(serve, agent):
    @agent.skill(scopes=["admin"])
    async def delete_all(task):
        return "Deleted"

    admin_props = {"skill": "delete_all"}
    async with serve(agent, ag_ui=True, auth=HeaderAuth()) as (_, url):
        assert (await post_run(url))[0] == 401
        assert (await post_run(url, {"X-User": "ada"}, forwardedProps=admin_props))[0] == 403
        assert "Deleted" in (await post_run(url, {"X-User": "root"}, forwardedProps=admin_props))[1]
        assert "0 earlier" in (await post_run(url, {"X-User": "ada"}, threadId="1"))[1]
        assert "0 earlier" in (await post_run(url, {"X-User": "bob"}, threadId="1"))[1]
        assert "2 earlier" in (await post_run(url, {"X-User": "ada"}, threadId="1", runId="r2"))[1]
    assert [task.caller for task in agent.tasks] == ["ada", "bob", "ada"]


async def test_limits_apply(serve, agent):
    limits = Limits(max_request_size=1000, max_streams=1, shutdown_grace=0)
    async with serve(agent, ag_ui=True, limits=limits) as (client, url):
        assert (await post_run(url, state="x" * 1000))[0] == 413
        async with client.stream_message(url, "hi", skill="wait_for_release") as stream:
            await anext(stream)
            assert (await post_run(url))[0] == 503


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"threadId": "thread-1"}, "`threadId` must contain a random UUID"),
        ({"runId": ""}, "`runId` must not be empty"),
        ({"runId": 1}, "$.runId"),
        ({"messages": []}, "must end with a user message"),
        ({"messages": [USER_MESSAGE, {"id": "m2", "role": "assistant"}]}, "must end with a user message"),
        ({"messages": [{"role": "user"}]}, "`id`"),
        ({"messages": [{"id": "m0", "role": "assistant", "toolCalls": [1]}, USER_MESSAGE]}, "toolCalls"),
        ({"messages": [USER_MESSAGE | {"content": None}]}, "`content`"),
        ({"messages": [USER_MESSAGE | {"content": [{"type": "image"}]}]}, "`source`"),
        ({"messages": [USER_MESSAGE | {"content": "\ud800"}]}, "not a RunAgentInput"),
        ({"resume": [{"interruptId": "x", "status": "resolved"}]}, "not issued by this agent"),
        ({"forwardedProps": {"skill": "unknown"}}, "Unknown skill"),
    ],
)
async def test_invalid_input_is_rejected(serve, agent, fields, expected):
    async with serve(agent, ag_ui=True) as (_, url):
        status, text = await post_run(url, **fields)
    assert (status, agent.tasks) == (400, [])
    assert expected in json.loads(text)["error"]["message"]


async def test_the_endpoint_is_off_by_default(serve, agent):
    async with serve(agent) as (_, url):
        assert (await post_run(url))[0] == 404


def test_an_agent_that_does_not_stream_is_rejected():
    with pytest.raises(ValueError, match="streaming=True"):
        A2AServer(Agent("Test", streaming=False), ag_ui=True)
