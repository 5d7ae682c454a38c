"""A task's lifecycle as a caller sees it. It is the same on every protocol and front end."""

import asyncio

import pytest

from a2a_async import (
    A2AClient,
    Agent,
    InvalidParamsError,
    Message,
    Part,
    Role,
    TaskFailedError,
    TaskNotCancelableError,
    TaskNotFoundError,
    TaskState,
    UnsupportedOperationError,
)
from tests.agents import (
    PROTOCOLS,
    ScriptedAgent,
    build_count_text,
    collect_events,
    read_until_text,
    render_text,
    summarize_events,
)


@pytest.fixture
async def served_agent(serve, scripted_agent, protocol):
    async with serve(scripted_agent) as (_, url), A2AClient(protocol=protocol) as client:
        yield client, url


async def test_a_stream_has_every_event_in_order(served_agent):
    client, url = served_agent
    stream = client.stream_message(url, "2", skill="count")
    assert summarize_events(await collect_events(stream)) == [
        ("task", "submitted"),
        ("working", ""),
        ("working", "at 0", 0),
        ("TICK", '{"n":0}'),
        ("text", "0é "),
        ("text", "1é "),
        ("text", ""),
        ("completed", ""),
    ]
    assert stream.task == await client.get_task_status(url, stream.task.id)
    assert stream.task.text == "0é 1é "


async def test_submit_returns_before_the_task_completes(served_agent, scripted_agent):
    client, url = served_agent
    task = await client.submit_task(url, "go", skill="driven", metadata={"source": "demo"})
    assert (task.state, task.text, task.metadata) == (TaskState.SUBMITTED, "", {"source": "demo"})
    scripted_agent.enqueue_commands(lambda task: task.progress("half", 50), "a")
    async with client.stream_task(url, task) as stream:
        await read_until_text(stream, "a")
    task = await client.get_task_status(url, task)
    assert (task.state, task.text, task.status.text) == (TaskState.WORKING, "a", "half")


async def test_early_and_late_subscribers_get_the_same_events(served_agent, scripted_agent):
    client, url = served_agent
    task = await client.submit_task(url, "go", skill="driven")
    readers = []
    for number in range(30):
        readers.append(asyncio.create_task(collect_events(client.stream_task(url, task.id))))
        scripted_agent.enqueue_commands(f"{number} ")
        await asyncio.sleep(0.001)
    scripted_agent.enqueue_commands(None)
    event_lists = [*await asyncio.gather(*readers), await collect_events(client.stream_task(url, task.id))]
    assert all(events == event_lists[0] for events in event_lists)
    assert render_text(event_lists[0]) == "".join(f"{number} " for number in range(30))


@pytest.mark.parametrize(
    "content",
    [
        "line\nbreaks\r\n\ndata: x \u2028 \x85 \0 😀",
        "",
        {"big": 2**70, "snake_case": None, "nested": [1.5, {"kind": "x"}]},
        [1, "two"],
        42,
        None,
        bytes(range(256)),
        [Part("a"), Part(url="https://example.com/a.png", media_type="image/png", filename="a.png")],
        Part(raw=b"", filename="empty.bin"),
        Part(data="text as data"),
    ],
)
async def test_content_round_trips(served_agent, content):
    client, url = served_agent
    parts = content if isinstance(content, list) and isinstance(content[0], Part) else [content]
    parts = [p if isinstance(p, Part) else Part(**{{str: "text", bytes: "raw"}.get(type(p), "data"): p}) for p in parts]
    task = await client.run_task(url, content)
    assert task.artifacts[0].parts == parts
    assert (await client.get_task_status(url, task.id)).artifacts == task.artifacts


async def test_artifacts_keep_their_descriptive_fields(served_agent, scripted_agent):
    client, url = served_agent
    scripted_agent.enqueue_commands(
        lambda task: task.add_artifact(b"\x89PNG", name="chart", filename="c.png", media_type="image/png"),
        lambda task: task.add_artifact(url="https://example.com/r", description="Report", metadata={"a_b": 1}),
        None,
    )
    chart, report = (await client.run_task(url, "go", skill="driven")).artifacts
    assert (chart.name, chart.parts) == ("chart", [Part(raw=b"\x89PNG", filename="c.png", media_type="image/png")])
    assert (report.description, report.metadata, report.parts[0].url) == ("Report", {"a_b": 1}, "https://example.com/r")


async def test_an_artifact_can_be_replaced(served_agent, scripted_agent):
    client, url = served_agent
    scripted_agent.enqueue_commands(
        *(lambda task, t=text: task.add_artifact(t, artifact_id="x") for text in ("one", "one", "two")), None
    )
    events = await collect_events(stream := client.stream_message(url, "go", skill="driven"))
    assert summarize_events(events)[2:-1] == [("text", "one"), ("replace", "one"), ("replace", "two")]
    assert stream.task.text == "two"


async def test_an_applications_event_keeps_its_text(served_agent, scripted_agent):
    client, url = served_agent
    scripted_agent.enqueue_commands(
        *(lambda task, d=data: task.emit("NOTE", d) for data in ("42", "a\n\nb", "", [1])), None
    )
    events = await collect_events(stream := client.stream_message(url, "go", skill="driven"))
    assert [event.data for event in events[2:-1]] == ["42", "a\n\nb", "", [1]]
    assert len((await client.get_task_status(url, stream.task)).history) == 1


async def test_a_paused_task_is_answered_and_yields_only_the_new_turn(served_agent):
    client, url = served_agent
    task = await client.run_task(url, "a", skill="ask")
    assert (task.state, task.status.text) == (TaskState.INPUT_REQUIRED, "After 1?")
    stream = client.stream_message(url, "b", task_id=task.id, skill="echo")
    assert summarize_events(await collect_events(stream)) == [
        ("task", "working"),
        ("text", "[b]"),
        ("text", ""),
        ("input-required", "After 2?"),
    ]
    assert stream.task.text == "[a]\n\n[b]"
    task = await client.run_task(url, "stop", task_id=task.id)
    assert (task.state, task.text) == (TaskState.COMPLETED, "[a]\n\n[b]\n\n[stop]")
    assert render_text(await collect_events(client.stream_task(url, task.id))) == "[a][b][stop]"


async def test_exactly_one_of_two_concurrent_answers_runs(served_agent, scripted_agent):
    client, url = served_agent
    task = await client.run_task(url, "a", skill="ask")
    answers = [client.run_task(url, "stop", task_id=task.id) for _ in range(2)]
    results = await asyncio.gather(*answers, return_exceptions=True)
    assert sum(isinstance(result, UnsupportedOperationError) for result in results) == 1
    assert scripted_agent.run_count == 2


async def test_a_running_task_rejects_messages(served_agent):
    client, url = served_agent
    task = await client.submit_task(url, "go", skill="driven")
    with pytest.raises(UnsupportedOperationError, match="still working"):
        await client.submit_task(url, "more", task_id=task.id)


@pytest.mark.parametrize(("text", "state"), [("fail", TaskState.FAILED), ("reject", TaskState.REJECTED)])
async def test_run_task_raises_for_a_task_that_did_not_succeed(served_agent, text, state):
    client, url = served_agent
    with pytest.raises(TaskFailedError, match="Because") as caught:
        await client.run_task(url, text, skill="end")
    assert (caught.value.task.state, caught.value.task.text) == (state, "Because")


async def test_auth_required_pauses(served_agent):
    client, url = served_agent
    assert (await client.run_task(url, "auth", skill="end")).state is TaskState.AUTH_REQUIRED


async def test_an_exception_is_logged_and_not_sent(served_agent, caplog):
    client, url = served_agent
    with pytest.raises(TaskFailedError) as caught:
        await client.run_task(url, "raise", skill="end")
    assert "hunter2" not in repr(caught.value.task)
    assert "hunter2" in caplog.text and caught.value.task.id in caplog.text


async def test_cancel_stops_the_skill_and_keeps_its_output(served_agent, scripted_agent):
    client, url = served_agent
    scripted_agent.enqueue_commands("so far")
    await read_until_text(stream := client.stream_message(url, "go", skill="driven"), "so far")
    task = await client.cancel_task(url, stream.task.id)
    assert (task.state, task.text) == (TaskState.CANCELED, "so far")
    assert summarize_events(await collect_events(stream)) == [("canceled", "")]
    await scripted_agent.cancelled.wait()
    with pytest.raises(TaskNotCancelableError):
        await client.cancel_task(url, task.id)


async def test_a_task_canceled_while_paused_streams_to_its_terminal_state(served_agent):
    client, url = served_agent
    task = await client.run_task(url, "a", skill="ask")
    assert summarize_events(await collect_events(client.stream_task(url, task)))[-1] == ("input-required", "After 1?")
    await client.cancel_task(url, task)
    assert summarize_events(await collect_events(client.stream_task(url, task)))[-1] == ("canceled", "")


async def test_a_direct_reply_creates_no_task(served_agent):
    client, url = served_agent
    for task in (await client.submit_task(url, "Ada", skill="greet"), await client.run_task(url, "Ada", skill="greet")):
        assert (task.id, task.state, task.text) == ("", TaskState.COMPLETED, "Hello, Ada")
    assert (await collect_events(client.stream_task(url, task)))[0].text == "Hello, Ada"
    [reply] = await collect_events(client.stream_message(url, "Ada", skill="greet"))
    assert (type(reply), reply.role, reply.text) == (Message, Role.AGENT, "Hello, Ada")


@pytest.mark.parametrize("task_id", ["nope", "a/b?c#d", "{x}", "é %2F", "x" * 2000])
async def test_an_unknown_task_is_not_found(served_agent, task_id):
    client, url = served_agent
    for call in (client.get_task_status, client.cancel_task, lambda *args: collect_events(client.stream_task(*args))):
        with pytest.raises(TaskNotFoundError):
            await call(url, task_id)
    with pytest.raises(TaskNotFoundError):
        await client.run_task(url, "hi", task_id=task_id)


async def test_the_error_names_an_unknown_skill(served_agent):
    client, url = served_agent
    with pytest.raises(InvalidParamsError, match=r"'juggle'.*echo"):
        await client.run_task(url, "hi", skill="juggle")


async def test_a_task_keeps_its_context_id(served_agent):
    client, url = served_agent
    task = await client.run_task(url, "a", skill="ask", context_id="ours")
    assert task.context_id == "ours"
    with pytest.raises(InvalidParamsError, match="contextId"):
        await client.run_task(url, "b", task_id=task.id, context_id="other")


async def test_an_agent_that_does_not_stream_is_polled(serve, protocol):
    async with serve(ScriptedAgent(streaming=False)) as (client, url):
        events = await collect_events(client.stream_message(url, "50", skill="count", protocol=protocol))
        assert render_text(events) == build_count_text(50)
        task = await client.run_task(url, "a", skill="ask", protocol=protocol)
        events = await collect_events(client.stream_message(url, "b", task_id=task.id, protocol=protocol))
        assert (render_text(events), summarize_events(events)[-1]) == ("[b]", ("input-required", "After 2?"))


async def test_a_long_task_is_complete_when_fetched_and_when_streamed(serve, protocol):
    async with serve(ScriptedAgent()) as (client, url):
        task = await client.run_task(url, "5000", skill="count", protocol=protocol)
        fetched = await client.get_task_status(url, task, protocol=protocol)
        assert task.text == fetched.text == build_count_text(5000)
        assert len(fetched.artifacts[0].parts) == 1


@pytest.mark.parametrize("protocol", [*PROTOCOLS, "grpc", "grpc-0.3"])  # "rest-0.3" applies base64 twice.
async def test_a_five_megabyte_file_round_trips(serve, protocol):
    agent = Agent("Mirror")
    data = bytes(range(256)) * 20_000

    @agent.skill
    async def reverse(task):
        return task.message.parts[0].raw[::-1]

    async with serve(agent) as (client, url):
        assert (await client.run_task(url, data, protocol=protocol)).artifacts[0].parts[0].raw == data[::-1]
