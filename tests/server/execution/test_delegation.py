import asyncio

import aiohttp
import pytest

from a2a_async import A2AClient, Agent, BearerAuth, Failed, InputRequired, Retry, TaskFailedError, TaskState
from a2a_async.stores import MemoryStore
from tests.agents import collect_events, create_agent, render_text, wait_for_state, wait_until

TOKEN = "child-token"


class ChildAgent(Agent):
    """`task_ids` receives the id of each task that it starts."""

    def __init__(self):
        super().__init__("Child")
        self.task_ids = asyncio.Queue()
        self.may_finish = asyncio.Event()
        self.skill(self.run_command)

    async def run_command(self, task):
        self.task_ids.put_nowait(task.id)
        await task.write("half ")
        match task.message.text:
            case "ask":
                return InputRequired("Sure?")
            case "fail":
                return Failed("No")
        await self.may_finish.wait()
        await task.write("done")
        return {"ok": True}


@pytest.fixture
async def child_server(start_server):
    """A server that only `child.authorized_client` can call."""
    server = await start_server(ChildAgent(), store=MemoryStore(), auth=BearerAuth({TOKEN: "parent"}))
    async with A2AClient(auth_token=TOKEN) as server.authorized_client:
        yield server


def create_parent(child_server, durable=False, **options):
    async def skill(task):
        try:
            result = await task.delegate(
                child_server.url, task.message.text, client=child_server.authorized_client, **options
            )
        except TaskFailedError as error:
            return f"child said {error.task.status.text}"
        return InputRequired("Parent?") if result.state.paused else None

    return create_agent(skill, durable=durable)


async def wait_for_cancellation(child_server, child_id):
    await wait_for_state(child_server.authorized_client, child_server.url, child_id, TaskState.CANCELED)


@pytest.mark.parametrize("durable", [False, True])
async def test_output_is_forwarded_and_a_failure_is_raised(start_server, child_server, durable):
    parent = await start_server(create_parent(child_server, durable, forward_output=True))
    child_server.agent.may_finish.set()
    task = await parent.client.run_task(parent.url, "go")
    assert (task.text, task.data) == ("half done", {"ok": True})
    assert (await parent.client.run_task(parent.url, "fail")).text == "half child said No"


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("is_remote", [False, True])
async def test_cancelling_a_running_parent_cancels_its_child(start_server, child_server, durable, is_remote):
    first, second = [await start_server(create_parent(child_server, durable)) for _ in range(2)]
    task = await first.client.submit_task(first.url, "go")
    child_id = await child_server.agent.task_ids.get()
    await first.client.cancel_task(second.url if is_remote else first.url, task)
    await wait_for_cancellation(child_server, child_id)


@pytest.mark.parametrize("durable", [False, True])
async def test_cancelling_a_paused_parent_cancels_its_child(start_server, child_server, durable):
    parent = await start_server(create_parent(child_server, durable))
    task = await parent.client.run_task(parent.url, "ask")
    assert task.status.text == ("Sure?" if durable else "Parent?")
    if durable:  # The replica that made the call is gone, and its credentials were never stored.
        await parent.stop()
        parent = await start_server(create_parent(child_server, durable))
    await parent.client.cancel_task(parent.url, task)
    await wait_for_cancellation(child_server, await child_server.agent.task_ids.get())


async def test_a_paused_parent_without_running_children_retains_no_client(start_server, child_server):
    async def skill(task):
        await task.delegate(child_server.url, "go", client=child_server.authorized_client)
        await task.request_input("More?")

    child_server.agent.may_finish.set()
    parent = await start_server(create_agent(skill, durable=True))
    task = await parent.client.run_task(parent.url, "go")
    await wait_until(lambda: not parent.stats().running_tasks)
    assert parent._engine.environment.child_clients.get_clients(task.id) == []


async def test_cancelling_a_parent_cancels_its_grandchild(start_server, child_server):
    middle = await start_server(create_parent(child_server), store=MemoryStore())

    async def skill(task):
        await task.delegate(middle.url, "go")

    top = await start_server(create_agent(skill, durable=True))
    task = await top.client.submit_task(top.url, "go")
    grandchild_id = await child_server.agent.task_ids.get()
    await top.client.cancel_task(top.url, task)
    await wait_for_cancellation(child_server, grandchild_id)


async def test_a_timeout_cancels_the_child(start_server, child_server):
    async def skill(task):
        delegation = asyncio.create_task(task.delegate(child_server.url, "go", client=child_server.authorized_client))
        child_id = await child_server.agent.task_ids.get()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(delegation, 0)
        return child_id

    parent = await start_server(create_agent(skill))
    await wait_for_cancellation(child_server, (await parent.client.run_task(parent.url, "go")).text)


async def test_repeated_cancellation_still_cancels_the_child(start_server, child_server):
    delegations = []

    async def cancel_during_each_post(request, handler):
        if request.method == "POST":
            for _ in range(3):
                delegations[0].cancel()
                await asyncio.sleep(0)
        return await handler(request)

    async def run_skill(task):
        delegations.append(asyncio.create_task(task.delegate(child_server.url, "go", client=client)))
        await asyncio.wait(delegations)
        child_id = await child_server.agent.task_ids.get()
        return str((await child_server.authorized_client.get_task_status(child_server.url, child_id)).state)

    async with A2AClient(auth_token=TOKEN, middlewares=[cancel_during_each_post]) as client:
        parent = await start_server(create_agent(run_skill))
        assert (await parent.client.run_task(parent.url, "go")).text == "canceled"
    assert delegations[0].cancelled()


async def test_a_handover_reattaches_to_the_running_child(start_server, child_server):
    old = await start_server(create_parent(child_server, True, forward_output=True), limits={"shutdown_grace": 600})
    new = await start_server(create_parent(child_server, True, forward_output=True))
    task = await old.client.submit_task(old.url, "go")
    await child_server.agent.task_ids.get()
    await old.stop()
    child_server.agent.may_finish.set()
    assert render_text(await collect_events(new.client.stream_task(new.url, task))) == "half done"
    assert child_server.agent.task_ids.empty()


async def test_a_send_that_may_have_arrived_is_not_repeated_without_idempotency(start_server, child_server, caplog):
    card = await child_server.authorized_client.discover(child_server.url)
    card.capabilities.extensions.clear()
    is_sending = asyncio.Event()

    async def hold_request(request, handler):
        is_sending.set()
        await asyncio.Future()

    async with A2AClient(middlewares=[hold_request], retry=Retry(attempts=0)) as client:

        async def skill(task):
            await task.delegate(card, "go", client=client)

        old = await start_server(create_agent(skill, durable=True))
        task = await old.client.submit_task(old.url, "go")
        await is_sending.wait()
        await old.stop()
        new = await start_server(create_agent(skill, durable=True))
        task = await wait_for_state(new.client, new.url, task, TaskState.FAILED)
    assert "does not support idempotency keys" in task.status.text


async def test_a_handover_waits_for_a_send_to_an_agent_without_idempotency(start_server):
    child_server = await start_server(ChildAgent(), store=MemoryStore())
    card = await child_server.client.discover(child_server.url)
    card.capabilities.extensions.clear()
    is_sending = asyncio.Event()

    async def hold_until_shutdown(request, handler):
        is_sending.set()
        await wait_until(lambda: not old._engine.has_capacity())
        await asyncio.sleep(0.05)  # A handover that did not wait would have happened by now.
        return await handler(request)

    async with A2AClient(middlewares=[hold_until_shutdown]) as client:

        async def skill(task):
            return (await task.delegate(card, "go", client=client)).text

        old = await start_server(create_agent(skill, durable=True), limits={"shutdown_grace": 600})
        task = await old.client.submit_task(old.url, "go")
        await is_sending.wait()
        await old.stop()
        child_server.agent.may_finish.set()
        new = await start_server(create_agent(skill, durable=True))
        assert render_text(await collect_events(new.client.stream_task(new.url, task))) == "half done"


async def test_a_retried_step_repeats_only_the_children_that_failed_or_differ(start_server):
    received_texts = []

    async def child_skill(task):
        received_texts.append(task.message.text)
        return (
            Failed("No") if received_texts.count("flaky") == 1 and task.message.text == "flaky" else task.message.text
        )

    child_server = await start_server(create_agent(child_skill), store=MemoryStore())
    varying_texts = iter("ab")

    async def skill(task):
        async def call_children():
            return [
                (await task.delegate(child_server.url, text)).text for text in ("same", next(varying_texts), "flaky")
            ]

        return await task.run_step(call_children, retry=Retry(attempts=1, first_delay=0.001))

    parent = await start_server(create_agent(skill, durable=True))
    assert (await parent.client.run_task(parent.url, "go")).data == ["same", "b", "flaky"]
    assert received_texts == ["same", "a", "flaky", "b", "flaky"]


async def test_a_retried_step_may_make_its_first_send_to_an_agent_without_idempotency(start_server, child_server):
    card = await child_server.authorized_client.discover(child_server.url)
    card.capabilities.extensions.clear()
    child_server.agent.may_finish.set()
    errors = [ConnectionError()]

    async def skill(task):
        async def call_child():
            if errors:
                raise errors.pop()
            return (await task.delegate(card, "go", client=child_server.authorized_client)).text

        return await task.run_step(call_child, retry=Retry(attempts=1, first_delay=0.001))

    parent = await start_server(create_agent(skill, durable=True))
    assert (await parent.client.run_task(parent.url, "go")).text == "half done"


async def test_an_artifact_that_the_child_revises_after_its_question_is_forwarded(start_server):
    async def child_skill(task):
        await task.add_artifact({"version": task.message.text}, artifact_id="plan")
        return InputRequired("Sure?") if task.message.text == "draft" else None

    child_server = await start_server(create_agent(child_skill), store=MemoryStore())

    async def skill(task):
        await task.delegate(child_server.url, "draft", forward_output=True)

    parent = await start_server(create_agent(skill, durable=True))
    task = await parent.client.run_task(parent.url, "go")
    task = await parent.client.run_task(parent.url, "final", task_id=task.id)
    assert [artifact.parts[0].data for artifact in task.artifacts] == [{"version": "final"}]


async def test_a_cancel_that_meets_an_outage_is_repeated_with_the_credentials(start_server, child_server):
    cancel_count = 0

    async def reject_first_cancel(request, handler):
        nonlocal cancel_count
        if is_parent_paused and (cancel_count := cancel_count + 1) == 1:
            raise aiohttp.ClientConnectionError
        return await handler(request)

    is_parent_paused = False
    async with A2AClient(auth_token=TOKEN, middlewares=[reject_first_cancel], retry=Retry(attempts=0)) as client:

        async def skill(task):
            await task.delegate(child_server.url, "ask", client=client)
            return InputRequired("Parent?")

        parent = await start_server(create_agent(skill), limits={"lease": 1})
        task = await parent.client.run_task(parent.url, "go")
        is_parent_paused = True
        await parent.client.cancel_task(parent.url, task)
        await wait_for_cancellation(child_server, await child_server.agent.task_ids.get())
