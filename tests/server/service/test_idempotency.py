"""A message that is sent again does not run again."""

import asyncio

import pytest

from a2a_async import BearerAuth, InvalidParamsError, TaskNotFoundError, UnavailableError, UnsupportedOperationError
from a2a_async.testing import serve
from tests.agents import SECRET, build_limits, build_message, call_rpc, collect_events


async def test_a_repeat_gets_the_same_task_and_events(scripted_agent, protocol):
    async with serve(scripted_agent) as (client, url):
        streams = [
            client.stream_message(url, "30", skill="count", idempotency_key=SECRET, protocol=protocol) for _ in range(4)
        ]
        seen = [*await asyncio.gather(*map(collect_events, streams[:3])), await collect_events(streams[3])]
    assert all(events == seen[0] for events in seen)
    assert scripted_agent.run_count == 1


async def test_a_repeated_answer_is_not_taken_for_the_next_one(scripted_agent):
    async with serve(scripted_agent) as (client, url):
        task = await client.run_task(url, "a", skill="ask")
        for text, key, question in (
            ("b", "1", "After 2?"),
            ("b", "1", "After 2?"),
            ("c", "2", "After 3?"),
            ("b", "1", "After 2?"),
        ):
            answered = await client.run_task(url, text, task_id=task.id, idempotency_key=SECRET + key)
            assert answered.status.text == question
    assert scripted_agent.run_count == 3


async def test_a_blocking_repeat_waits_for_the_first(scripted_agent):
    async with serve(scripted_agent) as (_, url):
        params = {"message": build_message(metadata={"skill": "driven"})}
        sends = asyncio.gather(*(call_rpc(url, "SendMessage", params, Idempotency_Key=SECRET) for _ in range(3)))
        await scripted_agent.started.wait()
        scripted_agent.enqueue_commands("a", None)
        first, *others = await sends
    assert others == [first, first] and first["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"


async def test_a_key_with_other_content_is_rejected(scripted_agent):
    async with serve(scripted_agent) as (client, url):
        await client.submit_task(url, {"a": 1, "b": 2}, idempotency_key=SECRET)
        await client.submit_task(url, {"b": 2, "a": 1}, idempotency_key=SECRET)
        for content, options in (({"a": 2}, {}), ({"a": 1, "b": 2}, {"skill": "count"})):
            with pytest.raises(InvalidParamsError, match="other content"):
                await client.submit_task(url, content, idempotency_key=SECRET, **options)


async def test_keys_belong_to_their_caller(scripted_agent):
    async with serve(scripted_agent, auth=BearerAuth({"a": "Ann", "b": "Bo"})) as (client, url):
        calls = [
            client.submit_task(url, "hi", idempotency_key="1", headers={"Authorization": f"Bearer {t}"}) for t in "aab"
        ]
        first, again, other = await asyncio.gather(*calls)
    assert first.id == again.id != other.id


async def test_an_anonymous_key_must_be_hard_to_guess(scripted_agent):
    async with serve(scripted_agent) as (client, url):
        with pytest.raises(InvalidParamsError, match="24 characters"):
            await client.submit_task(url, "hi", idempotency_key="x" * 23)


@pytest.mark.parametrize(("setting", "runs"), [(False, 2), (True, 1)])
async def test_the_message_id_is_a_key_only_if_the_server_says_so(scripted_agent, setting, runs):
    async with serve(scripted_agent, message_id_as_key=setting) as (_, url):
        for _ in range(2):
            assert "result" in await call_rpc(url, "SendMessage", {"message": build_message(messageId=SECRET)})
    assert scripted_agent.run_count == runs


async def test_a_rejected_message_may_be_sent_again(scripted_agent):
    async with serve(scripted_agent, limits=build_limits(max_running_tasks=1)) as (client, url):
        busy = await client.submit_task(url, "go", skill="driven")
        with pytest.raises(UnavailableError):
            await client.submit_task(url, "hi", idempotency_key=SECRET)
        await client.cancel_task(url, busy)
        assert (await client.run_task(url, "hi", idempotency_key=SECRET)).text == "hi"


async def test_an_evicted_task_is_not_run_again(scripted_agent):
    async with serve(scripted_agent, limits=build_limits(max_stored_tasks=2)) as (client, url):
        for key in "abc":
            await client.run_task(url, "hi", idempotency_key=SECRET + key)
        with pytest.raises(TaskNotFoundError, match="no longer stored"):
            await client.run_task(url, "hi", idempotency_key=SECRET + "a")
    assert scripted_agent.run_count == 3


async def test_a_direct_skill_is_not_run_again(scripted_agent):
    async with serve(scripted_agent) as (client, url):
        await client.run_task(url, "Ada", skill="greet", idempotency_key=SECRET)
        with pytest.raises(UnsupportedOperationError, match="sent before, perhaps on a connection that broke"):
            await client.run_task(url, "Ada", skill="greet", idempotency_key=SECRET)
    assert scripted_agent.run_count == 1
