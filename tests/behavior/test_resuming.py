"""Against our own server every event arrives once and in order, whatever happens to the connection."""

import asyncio
import subprocess
import sys

import pytest

from a2a_async import (
    A2AClient,
    A2AConnectionError,
    A2ATimeoutError,
    Agent,
    InputRequired,
    InvalidParamsError,
    ResponseTooLargeError,
    Retry,
    StreamInterruptedError,
    TaskState,
)
from a2a_async.testing import FlakyProxy
from tests.agents import (
    FAST_RETRY,
    PROTOCOLS,
    ScriptedAgent,
    build_count_text,
    build_limits,
    collect_events,
    read_until_text,
    render_text,
    summarize_events,
)

# A proxy in front of the card is not in the path of gRPC. tests/client/test_grpc.py disconnects that.
with_default_protocols = pytest.mark.parametrize("protocol", PROTOCOLS)


@with_default_protocols
async def test_a_thousand_disconnects_lose_and_repeat_nothing(serve, scripted_agent, protocol):
    faults = ("cut", "close", "502", "503") * 10 + ("stall",)
    async with serve(scripted_agent) as (direct_client, url):
        expected = summarize_events(
            await collect_events(direct_client.stream_message(url, "300", skill="count", protocol=protocol))
        )
        disconnect_count = 0
        seed = 0
        while disconnect_count < 1000:
            seed += 1
            async with (
                FlakyProxy(url, cut_after=(1, 3000), faults=faults, seed=seed) as proxy,
                A2AClient(protocol=protocol, reconnect=FAST_RETRY, idle_timeout=0.3, timeout=0.3) as client,
            ):
                await client.discover(proxy.url, retry=FAST_RETRY)
                streams = [client.stream_message(proxy.url, "300", skill="count") for _ in range(10)]
                for events in await asyncio.gather(*map(collect_events, streams)):
                    assert summarize_events(events) == expected
            assert {stream.task.text for stream in streams} == {build_count_text(300)}
            disconnect_count += proxy.cuts
        assert scripted_agent.run_count == 1 + 10 * seed


@with_default_protocols
async def test_a_live_conversation_survives_disconnects(serve, protocol):
    agent = Agent("Talker")

    @agent.skill
    async def write_chunks(task):
        for number in range(20):
            await task.write(f"{task.message.text}{number} ")
            await asyncio.sleep(0.001)
        return InputRequired("More?")

    async with (
        serve(agent) as (_, url),
        FlakyProxy(url, cut_after=(1, 9000), faults=("cut", "close")) as proxy,
        A2AClient(protocol=protocol, reconnect=FAST_RETRY) as client,
    ):
        await client.discover(proxy.url, retry=FAST_RETRY)
        task_id = None
        for turn in "abcdefgh":
            events = await collect_events(stream := client.stream_message(proxy.url, turn, task_id=task_id))
            assert [event.text for event in events[-22:]] == [*(f"{turn}{n} " for n in range(20)), "", "More?"]
            assert len(events) == (23 if task_id else 24)
            task_id = stream.task.id
        assert proxy.cuts


@with_default_protocols
async def test_a_task_that_finishes_during_an_outage(serve, scripted_agent, protocol):
    async with serve(scripted_agent) as (client, url), FlakyProxy(url) as proxy:
        scripted_agent.enqueue_commands("a")
        stream = client.stream_message(proxy.url, "go", skill="driven", protocol=protocol, reconnect=FAST_RETRY)
        await read_until_text(stream, "a")
        proxy.down = True
        proxy.cut()
        remainder = asyncio.create_task(collect_events(stream))
        scripted_agent.enqueue_commands(lambda task: task.progress("late"), "b", None)
        await collect_events(client.stream_task(url, stream.task.id))
        proxy.down = False
        assert summarize_events(await remainder) == [
            ("working", "late"),
            ("text", "b"),
            ("text", ""),
            ("completed", ""),
        ]


@pytest.mark.usefixtures("stall_free_clock")
async def test_an_idle_task_does_not_exhaust_the_retries(serve, scripted_agent, protocol):
    async with serve(scripted_agent) as (client, url):
        single_attempt = Retry(attempts=1, first_delay=0.001)
        stream = client.stream_message(
            url, "go", skill="driven", protocol=protocol, idle_timeout=0.05, reconnect=single_attempt
        )
        reader_task = asyncio.create_task(collect_events(stream))
        await asyncio.sleep(0.5)
        scripted_agent.enqueue_commands("at last", None)
        assert render_text(await reader_task) == "at last"


@pytest.mark.usefixtures("stall_free_clock")
async def test_heartbeats_keep_an_idle_stream_open(serve, scripted_agent):
    async with serve(scripted_agent, limits=build_limits(heartbeat=0.02)) as (client, url):
        reader_task = asyncio.create_task(client.run_task(url, "go", skill="driven", idle_timeout=1, reconnect=False))
        await asyncio.sleep(1.5)
        scripted_agent.enqueue_commands("at last", None)
        assert (await reader_task).text == "at last"


@with_default_protocols
@pytest.mark.parametrize("reconnect", [False, Retry(attempts=2, first_delay=0.001), Retry(patience=0.05)])
async def test_exhausted_retries_raise_with_a_resume_token(serve, scripted_agent, protocol, reconnect):
    async with serve(scripted_agent) as (client, url), FlakyProxy(url) as proxy:
        scripted_agent.enqueue_commands("a")
        stream = client.stream_message(proxy.url, "go", skill="driven", protocol=protocol, reconnect=reconnect)
        await read_until_text(stream, "a")
        proxy.down = True
        proxy.cut()
        for _ in range(2):  # A second read raises again, instead of ending normally.
            with pytest.raises(StreamInterruptedError) as caught:
                await collect_events(stream)
        scripted_agent.enqueue_commands("b", None)
        remainder = client.stream_task(
            url, caught.value.task_id, resume_token=caught.value.resume_token, protocol=protocol
        )
        assert summarize_events(await collect_events(remainder)) == [("text", "b"), ("text", ""), ("completed", "")]
        assert remainder.task == await client.get_task_status(url, remainder.task.id, protocol=protocol)


async def test_a_token_taken_after_any_event_yields_exactly_the_remaining_events(serve, scripted_agent, protocol):
    async with serve(scripted_agent) as (_, url), A2AClient(protocol=protocol) as client:
        task = await client.run_task(url, "a", skill="ask")
        for text in ("b", "stop"):
            await client.run_task(url, text, task_id=task.id)
        stream = client.stream_task(url, task.id)
        steps = [(event, stream.resume_token) async for event in stream]
        for received_count, (_, token) in enumerate(steps, 1):
            remainder = client.stream_task(url, task.id, resume_token=token)
            assert summarize_events(await collect_events(remainder)) == summarize_events(
                event for event, _ in steps[received_count:]
            )
            assert remainder.task.text == "[a]\n\n[b]\n\n[stop]"


async def test_a_token_works_in_another_process(serve, scripted_agent):
    program = """if True:
        import asyncio, sys
        from a2a_async import A2AClient
        async def main(url, task_id, token):
            async with A2AClient() as client:
                print([event.text async for event in client.stream_task(url, task_id, resume_token=token)])
        asyncio.run(main(*sys.argv[1:]))"""
    async with serve(scripted_agent) as (client, url):
        scripted_agent.enqueue_commands("a", "b", None)
        async with client.stream_message(url, "go", skill="driven") as stream:
            await read_until_text(stream, "a")
        command = [sys.executable, "-c", program, url, stream.task.id, stream.resume_token]
        assert await asyncio.to_thread(subprocess.check_output, command, text=True) == "['b', '', '']\n"


async def test_an_invalid_token_is_rejected(serve, scripted_agent):
    async with serve(scripted_agent) as (client, url):
        await collect_events(stream := client.stream_message(url, "hi"))
        with pytest.raises(InvalidParamsError, match="is for task"):
            client.stream_task(url, "other", resume_token=stream.resume_token)
        for invalid_token in ("invalid_token", "é", stream.resume_token[:-8]):
            with pytest.raises(InvalidParamsError, match="damaged"):
                client.stream_task(url, stream.task.id, resume_token=invalid_token)


async def test_an_overall_timeout_can_be_resumed(serve, scripted_agent):
    async with serve(scripted_agent) as (client, url):
        task = await client.submit_task(url, "go", skill="driven")
        with pytest.raises(A2ATimeoutError, match=r"0\.05 s") as caught:
            await collect_events(client.stream_task(url, task, timeout=0.05))
        scripted_agent.enqueue_commands("a", None)
        assert (
            render_text(await collect_events(client.stream_task(url, task, resume_token=caught.value.resume_token)))
            == "a"
        )


async def test_a_failed_first_connection_is_not_retried(serve, scripted_agent):
    async with serve(scripted_agent) as (_, url):
        pass
    async with A2AClient() as client:
        with pytest.raises(A2AConnectionError, match="Cannot connect") as caught:
            await client.run_task(url, "hi")
        assert not caught.value.sent


@with_default_protocols
@pytest.mark.parametrize("cut_after", [None, (1, 30_000)])
async def test_a_task_too_large_to_fetch_is_streamed_whole(serve, protocol, cut_after):
    scripted_agent = ScriptedAgent()
    turns = [f"{number:03}" * 300 for number in range(30)]
    async with (
        serve(scripted_agent, limits=build_limits(max_event_size=9000)) as (direct_client, url),
        FlakyProxy(url, cut_after=cut_after) as proxy,
        A2AClient(protocol=protocol, max_response_size=10_000, reconnect=FAST_RETRY) as client,
    ):
        await client.discover(proxy.url, retry=FAST_RETRY)
        task = await direct_client.run_task(url, turns[0], skill="ask")
        for text in turns[1:]:
            await direct_client.run_task(url, text, task_id=task.id)
        with pytest.raises(ResponseTooLargeError):
            await client.get_task_status(url, task.id)
        expected_text = "\n\n".join(f"[{text}]" for text in turns)
        events = await collect_events(stream := client.stream_task(proxy.url, task.id))
        assert render_text(events) == expected_text.replace("\n", "")
        assert stream.task.text == expected_text
        assert stream.task.state is TaskState.INPUT_REQUIRED
        events = await collect_events(stream := client.stream_message(proxy.url, "stop", task_id=task.id))
        assert (render_text(events), stream.task.text) == ("[stop]", expected_text + "\n\n[stop]")
