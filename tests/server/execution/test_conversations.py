import asyncio
import uuid
from functools import partial

import pytest

from a2a_async import A2AClient, Agent, BearerAuth, Message, Part, TaskFailedError, UnavailableError
from a2a_async.stores import MemoryStore
from a2a_async.testing import serve
from tests.agents import build_limits, create_agent, wait_until

CONTEXT_ID = str(uuid.uuid4())


async def record_message(task):
    async with task.open_conversation() as conversation:
        if task.message.text == "clear":
            conversation.clear()
        count = conversation.saved.get("count", 0)
        await asyncio.sleep(0)
        conversation.saved["count"] = count + 1
        if task.message.text == "raise":
            raise RuntimeError
        return f"{count}:{'|'.join(message.text for message in conversation.messages)}"


async def send_text(client, url, text, context_id=CONTEXT_ID, **options):
    return (await client.run_task(url, text, context_id=context_id, **options)).text


@pytest.mark.parametrize("options", [{}, {"durable": True}, {"direct": True}], ids=str)
async def test_a_later_task_sees_earlier_messages_answers_and_values(options):
    async with serve(create_agent(record_message, **options)) as (client, url):
        assert [await send_text(client, url, text) for text in "abc"] == ["0:", "1:a|0:", "2:a|0:|b|1:a|0:"]
        assert await send_text(client, url, "clear") == "0:"
        assert await send_text(client, url, "d") == "1:clear|0:"


async def test_an_answer_that_follows_the_block_is_remembered():
    async def skill(task):
        async with task.open_conversation() as conversation:
            earlier = [message.text for message in conversation.messages]
        await asyncio.sleep(0.01)
        await task.write(f"re {task.message.text}")
        return earlier

    async with serve(create_agent(skill)) as (client, url):
        first = await client.run_task(url, "a")
        assert (await client.run_task(url, "b", context_id=first.context_id)).data == ["a", "re a"]


async def test_a_block_that_raises_stores_no_values_and_releases_the_conversation(caplog):
    async with serve(create_agent(record_message)) as (client, url):
        with pytest.raises(TaskFailedError):
            await send_text(client, url, "raise")
        assert await send_text(client, url, "a") == "0:raise"


async def test_a_conversation_is_private_to_its_agent_caller_and_tenant(start_server):
    auth = BearerAuth({"a": "ada", "b": "bob"})
    server = await start_server(create_agent(record_message), auth=auth)
    other_agent = await start_server(create_agent(record_message), auth=auth, namespace="other")
    async with A2AClient(auth_token="a") as ada, A2AClient(auth_token="b") as bob:
        assert await send_text(ada, server.url, "secret", "chat") == "0:"
        assert await send_text(bob, server.url, "x", "chat") == "0:"
        assert await send_text(ada, server.url, "x", "chat", tenant="other") == "0:"
        assert await send_text(ada, other_agent.url, "x", "chat") == "0:"
        assert await send_text(ada, server.url, "x", "chat") == "1:secret|0:"
        await server.delete_conversation("chat", caller="ada")
        assert await send_text(ada, server.url, "x", "chat") == "0:"
        assert await send_text(bob, server.url, "x", "chat") == "1:x|0:"


@pytest.mark.parametrize("context_id", ["chat-1", "a" * 32, "00000000-0000-4000-8000-000000000000"])
async def test_without_auth_a_guessable_context_id_shares_nothing(context_id, caplog):
    async with serve(create_agent(record_message)) as (client, url):
        assert [await send_text(client, url, text, context_id) for text in "ab"] == ["0:", "0:"]
    assert "random UUID" in caplog.text


async def test_fifty_tasks_on_two_replicas_lose_no_update(database_url, start_server):
    async def skill(task):
        async with task.open_conversation() as conversation:
            count = conversation.saved.get("count", 0)
            await asyncio.sleep(0)
            conversation.saved["count"] = count + 1
            return [count, len(conversation.messages)]

    servers = [await start_server(create_agent(skill), store=database_url) for _ in range(2)]
    calls = [server.client.run_task(server.url, "go", context_id=CONTEXT_ID) for server in servers * 25]
    assert sorted(task.data for task in await asyncio.gather(*calls)) == [[count, 2 * count] for count in range(50)]


async def test_waiters_get_the_conversation_in_order_and_a_canceled_one_is_skipped():
    entered = []
    may_finish = asyncio.Event()

    async def skill(task):
        async with task.open_conversation(), task.open_conversation():
            entered.append(task.message.text)
            await may_finish.wait()

    async with serve(create_agent(skill), limits=build_limits(lease=600)) as (client, url):
        tasks = [await client.submit_task(url, text, context_id=CONTEXT_ID) for text in "abcd"]
        await client.cancel_task(url, tasks[1])
        may_finish.set()
        await wait_until(lambda: len(entered) == 3)
    assert entered == ["a", "c", "d"]


async def test_a_paused_durable_task_does_not_hold_it_and_overwrites_no_other_change():
    async def skill(task):
        async with task.open_conversation() as conversation:
            if task.message.text == "ask":
                await task.request_input("Sure?")
            seen = [len(conversation.messages), dict(conversation.saved)]
            conversation.saved[task.message.text] = True
            conversation.saved["log"] = [*conversation.saved.get("log", []), task.message.text]
        return seen

    async with serve(create_agent(skill, durable=True)) as (client, url):
        paused = await client.run_task(url, "ask", context_id=CONTEXT_ID)
        await client.run_task(url, "other", context_id=CONTEXT_ID)
        assert (await client.run_task(url, "yes", task_id=paused.id)).data == [0, {}]
        saved = (await client.run_task(url, "last", context_id=CONTEXT_ID)).data[1]
    assert saved == {"ask": True, "other": True, "log": ["other", "ask"]}


async def test_it_is_bounded_and_opening_it_reads_no_finished_log(caplog):
    class CountingStore(MemoryStore):
        read_count = 0

        async def load_task(self, *args):
            self.read_count += 1
            return await super().load_task(*args)

    async def skill(task):
        async with task.open_conversation() as conversation:
            conversation.saved["text"] = task.message.text * 100
            return {"oldest": conversation.messages[0].text if conversation.messages else None}

    store = CountingStore()
    async with serve(create_agent(skill), store=store, limits=build_limits(max_conversation_size=2000)) as (
        client,
        url,
    ):
        answers = [(await client.run_task(url, str(number), context_id=CONTEXT_ID)).data for number in range(30)]
        assert 20 < int(answers[-1]["oldest"]) < 29
        assert store.read_count == 0
        with pytest.raises(TaskFailedError):
            await send_text(client, url, "x" * 30)
    assert "max_conversation_size (2000 bytes)" in caplog.text


async def test_it_expires():
    agent = Agent("Chat")
    agent.skill(record_message)
    async with serve(agent, limits=build_limits(conversation_ttl=0.01)) as (client, url):
        await send_text(client, url, "a")
        await asyncio.sleep(0.05)
        assert await send_text(client, url, "b") == "0:"


class FaultyStore(MemoryStore):
    """`await intercept_swap(key, apply_swap)` replaces each `swap_entry`."""

    def __init__(self, intercept_swap):
        super().__init__()
        self._intercept_swap = intercept_swap

    async def swap_entry(self, key, *args):
        return await self._intercept_swap(key, partial(super().swap_entry, key, *args))


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("is_applied", [False, True])
async def test_a_short_outage_at_any_write_fails_no_task_and_loses_no_update(durable, is_applied):
    failed_keys = set()

    async def fail_once(key, apply_swap):
        if key in failed_keys:
            return await apply_swap()
        failed_keys.add(key)
        if is_applied:
            await apply_swap()
        raise UnavailableError("The store is down")

    async with serve(create_agent(record_message, durable=durable), store=FaultyStore(fail_once)) as (client, url):
        assert [await send_text(client, url, text) for text in "ab"] == ["0:", "1:a|0:"]


async def test_a_ticket_that_is_stored_after_its_task_was_canceled_blocks_nobody():
    delayed_swaps = []

    async def delay_first_ticket(key, apply_swap):
        if key.startswith("lock:") and not delayed_swaps:
            delayed_swaps.append(apply_swap)
            await asyncio.Future()
        return await apply_swap()

    store = FaultyStore(delay_first_ticket)
    async with serve(create_agent(record_message), store=store, limits=build_limits(lease=0.4)) as (client, url):
        task = await client.submit_task(url, "a", context_id=CONTEXT_ID)
        await wait_until(lambda: delayed_swaps)
        await client.cancel_task(url, task)
        assert await delayed_swaps[0]()
        assert await send_text(client, url, "b", timeout=20) == "0:"


async def test_a_task_whose_server_dies_as_it_completes_is_remembered():
    has_returned = False

    async def drop_late_write(key, apply_swap):
        return (has_returned and key.startswith("transcript:")) or await apply_swap()

    async def skill(task):
        nonlocal has_returned
        answer = await record_message(task)
        has_returned = True
        return answer

    async with serve(create_agent(skill), store=FaultyStore(drop_late_write)) as (client, url):
        assert [await send_text(client, url, text) for text in "ab"] == ["0:", "1:a|0:"]


async def test_a_task_that_ends_after_the_deletion_does_not_restore_its_messages(start_server):
    async def skill(task):
        answer = await record_message(task)
        if task.message.text == "secret":
            await task.request_input("Go on?")
        return answer

    server = await start_server(create_agent(skill, durable=True))
    paused = await server.client.run_task(server.url, "secret", context_id=CONTEXT_ID)
    await server.delete_conversation(CONTEXT_ID)
    await server.client.run_task(server.url, "yes", task_id=paused.id)
    await server.stop()
    server = await start_server(create_agent(skill, durable=True))
    assert await send_text(server.client, server.url, "a") == "0:"


@pytest.mark.parametrize("options", [{}, {"direct": True}], ids=str)
@pytest.mark.parametrize("is_waiting", [False, True])
async def test_a_coroutine_that_outlives_its_skill_does_not_keep_the_conversation(options, is_waiting):
    contexts = []
    late_calls = []

    async def skill(task):
        if task.message.text != "leak":
            return await record_message(task)
        contexts.append(task)
        if is_waiting:
            late_calls.append(asyncio.create_task(record_message(task), eager_start=True))
        return None

    async with serve(create_agent(skill, **options)) as (client, url):
        await send_text(client, url, "leak")
        await asyncio.gather(*late_calls or [record_message(contexts[0])], return_exceptions=True)
        assert await send_text(client, url, "a", timeout=20)


async def test_equal_message_ids_do_not_join_callers_of_a_direct_skill(caplog):
    async with serve(create_agent(record_message, direct=True)) as (client, url):
        messages = [Message([Part(text)], message_id="m1") for text in "ab"]
        assert [await send_text(client, url, message, "chat") for message in messages] == ["0:", "0:"]
