"""How an ordinary turn ends, and what its caller and the log are told."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from a2a_async import EncodingError, InputRequired, InvalidParamsError, TaskFailedError, TaskState
from a2a_async.server.execution import watchdog
from a2a_async.stores import batching
from a2a_async.testing import serve
from tests.agents import ScriptedAgent, build_message, create_agent, open_rpc, parse_frames, wait_for_state


async def test_saved_values_come_back_equal_after_a_restart(start_server):
    values = {"at": datetime.now(UTC), 7: ({1, 2}, b"\xff")}

    async def skill(task):
        if not task.saved:
            task.saved.update(values)
            return InputRequired("Go on?")
        return task.saved == values

    first, second = [await start_server(create_agent(skill)) for _ in range(2)]
    task = await first.client.run_task(first.url, "go")
    assert (await second.client.run_task(second.url, "yes", task_id=task.id)).data is True


@pytest.mark.parametrize("direct", [False, True])
async def test_a_skill_rejects_its_input_with_invalid_params_error(direct):
    async def skill(task):
        raise InvalidParamsError("`city` is required")

    async with serve(create_agent(skill, direct=direct)) as (client, url):
        with pytest.raises(InvalidParamsError if direct else TaskFailedError, match="`city` is required"):
            await client.run_task(url, "go")


@pytest.mark.parametrize("debug", [False, True])
async def test_another_agents_error_reaches_the_caller_only_with_debug(debug, caplog):
    async with serve(ScriptedAgent()) as (inner_client, inner_url):

        async def skill(task):
            await inner_client.run_task(inner_url, "go", skill="internal-name")

        async with serve(create_agent(skill), debug=debug) as (client, url):
            with pytest.raises(TaskFailedError) as caught:
                await client.run_task(url, "go")
    assert ("internal-name" in str(caught.value)) == ("Traceback" in str(caught.value)) == debug


async def test_a_surrogate_pair_may_be_split_across_writes(caplog):
    async def skill(task):
        for chunk in ("a\ud83d", "\ude00", "\ud83d\ude00"):
            await task.write(chunk)
        with pytest.raises(EncodingError, match="lone surrogate"):
            await task.write("\ude00")
        await task.write("\ud83d" if task.message.text == "unpaired" else "")

    async with serve(create_agent(skill)) as (client, url):
        assert (await client.run_task(url, "go")).text == "a\U0001f600\U0001f600"
        with pytest.raises(TaskFailedError):
            await client.run_task(url, "unpaired")


@pytest.mark.parametrize("progress", [150, -1, float("nan"), True])
async def test_progress_outside_0_to_100_is_rejected(progress):
    async def skill(task):
        with pytest.raises(EncodingError, match="from 0 to 100") as caught:
            await task.progress("working", progress)
        return str(caught.value)

    async with serve(create_agent(skill)) as (client, url):
        assert (await client.run_task(url, "go")).text.endswith(repr(progress))


@pytest.mark.parametrize(("max_event_size", "is_whole"), [(10_000, True), (1500, False)])
async def test_a_caller_without_the_extension_gets_the_whole_artifact_last(start_server, max_event_size, is_whole):
    async def skill(task):
        for _ in range(3):
            await task.write("x" * 500)

    server = await start_server(create_agent(skill), limits={"max_event_size": max_event_size})
    async with open_rpc(server.url, "SendStreamingMessage", {"message": build_message()}) as response:
        last_update = parse_frames(await response.text())[-2]["data"]["result"]["artifactUpdate"]
    assert last_update["artifact"]["parts"] == [{"text": "x" * 1500 * is_whole}]
    assert (last_update.get("append", False), last_update["lastChunk"]) == (not is_whole, True)


async def test_a_skill_that_blocks_the_loop_fails_no_other_task_and_is_named(start_server, monkeypatch, caplog):
    monkeypatch.setattr(batching, "TIMEOUT", 1.0)
    monkeypatch.setattr(watchdog, "_STALL_THRESHOLD", 0.1)
    agent = ScriptedAgent()

    @agent.skill
    async def block_loop(task):
        await task.write("blocking")
        for _ in range(4):  # The append is in flight.
            await asyncio.sleep(0)
        time.sleep(1.5)

    server = await start_server(agent)
    await server.client.discover(server.url)
    calls = [server.client.submit_task(server.url, "30", skill=skill) for skill in ["block_loop", *["count"] * 10]]
    for task in await asyncio.gather(*calls):
        await wait_for_state(server.client, server.url, task, TaskState.COMPLETED)
    assert "The skill 'block_loop' has blocked the event loop" in caplog.text
    assert "did not respond" not in caplog.text
