"""The reduction of events to blocks, and the comparison of received and stored output."""

import pytest

from a2a_async import Artifact, Event, Message, Part, Task, TaskArtifactUpdateEvent, TaskState, TaskStatusUpdateEvent
from a2a_async.inspector.activity import Activity
from a2a_async.inspector.changes import ChangeFeed
from a2a_async.inspector.resume_check import ReceivedOutput, ResumeCheck
from a2a_async.inspector.transcript import Transcript
from a2a_async.model import Replacement, Role, TaskStatus


@pytest.fixture
def change_feed():
    return ChangeFeed()


@pytest.fixture
def session_transcript(change_feed):
    return Transcript(change_feed, "session", max_blocks=4)


def build_update(artifact_id, part, update_type=TaskArtifactUpdateEvent, name=None, append=False):
    return update_type("t", "c", Artifact([part], artifact_id=artifact_id, name=name), append)


async def describe_blocks(change_feed):
    blocks = sorted((await change_feed.collect_changes(0, 0))["items"], key=lambda block: block["index"])
    return [
        (block["kind"], "".join(block.get("segments", ())).strip() or block.get("json") or block.get("size"))
        for block in blocks
    ]


async def test_unnamed_artifacts_merge_and_named_ones_stay_apart(change_feed, session_transcript):
    session_transcript.add_artifact_update(build_update("1", Part("a")))
    session_transcript.add_artifact_update(build_update("report", Part("x"), name="Report"))
    session_transcript.add_artifact_update(build_update("2", Part("c")))
    session_transcript.add_artifact_update(build_update("report", Part("y"), append=True))
    session_transcript.add_artifact_update(build_update("1", Part("b"), append=True))
    assert await describe_blocks(change_feed) == [("answer", "<p>abc</p>"), ("answer", "<p>xy</p>")]


async def test_replacement_clears_text_on_both_sides_of_a_tool_call(change_feed, session_transcript):
    session_transcript.add_artifact_update(build_update("1", Part("old")))
    Activity(session_transcript).apply_event(Event("TOOL_CALL_START", {"toolCallId": "c", "toolName": "search"}))
    session_transcript.add_artifact_update(build_update("1", Part("er"), append=True))
    session_transcript.add_artifact_update(build_update("1", Part("new"), Replacement))
    assert await describe_blocks(change_feed) == [("answer", None), ("tool", None), ("answer", "<p>new</p>")]


async def test_file_chunks_join_and_replaced_data_reuses_its_block(change_feed, session_transcript):
    session_transcript.add_artifact_update(build_update("file", Part(raw=b"ab", filename="f")))
    session_transcript.add_artifact_update(build_update("file", Part(raw=b"c"), append=True))
    for value in range(10):
        session_transcript.add_artifact_update(build_update("data", Part(data=value), Replacement))
    assert await describe_blocks(change_feed) == [("file", 3), ("data", "9")]


async def test_max_blocks_ends_the_chat_with_a_notice(change_feed, session_transcript):
    for index in range(10):
        session_transcript.add_artifact_update(build_update(str(index), Part(data=index)))
    assert [kind for kind, _ in await describe_blocks(change_feed)] == ["data"] * 4 + ["error"]


async def test_malformed_events_are_ignored_and_adk_parts_are_shown(change_feed, session_transcript):
    activity = Activity(session_transcript)
    for name in ("THINKING_START", "TOOL_CALL_START", "TOOL_CALL_DELTA", "TOOL_RESULT", "PLAN_UPDATE", "HITL_CONFIRM"):
        for data in ("text", [], {"toolCallId": [], "content": 1, "tasks": None}):
            activity.apply_event(Event(name, data))
    parts = [
        Part("hm", metadata={"adk_thought": True}),
        Part(data={"id": "c", "name": "search", "args": {}}, metadata={"adk_type": "function_call"}),
    ]
    activity.apply_status(TaskStatusUpdateEvent("t", "c", TaskStatus(TaskState.WORKING, Message(parts))))
    session_transcript.add_artifact_update(build_update("1", parts[0]))
    assert await describe_blocks(change_feed) == [("thinking", "<p>hm</p>"), ("tool", None)]


@pytest.mark.parametrize(("chunks", "expected_outcome"), [("abc", "exact"), ("ac", "mismatch"), ("abbc", "mismatch")])
def test_resume_check_detects_a_lost_or_repeated_chunk(chunks, expected_outcome):
    output = ReceivedOutput()
    check = ResumeCheck(output, 0)
    for chunk in chunks:
        output.apply_update(build_update("1", Part(chunk), append=True))
    stored_task = Task(
        id="t", status=TaskStatus(TaskState.COMPLETED), artifacts=[Artifact([Part("abc")], artifact_id="1")]
    )
    check.compare_output(stored_task, replays_events=True)
    assert check.outcome == expected_outcome


async def test_a_question_with_data_of_its_own_has_a_form_and_shows_that_data(change_feed, session_transcript):
    activity = Activity(session_transcript)
    question = Message([Part(data={"order": 7}), Part(data={"schema": {"type": "boolean"}})], role=Role.AGENT)
    activity.apply_status(TaskStatusUpdateEvent("t", "c", TaskStatus(TaskState.INPUT_REQUIRED, question)))
    assert activity.prompt == {"schema": {"type": "boolean"}}
    assert await describe_blocks(change_feed) == [("data", '{\n  "order": 7\n}')]
