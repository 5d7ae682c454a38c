"""`Task.text`: turns, thoughts, and peers that give each token an artifact."""

import pytest

from a2a_async import Artifact, Part, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus, jsontext
from a2a_async.model import Snapshot, TaskReducer, mark_turn
from a2a_async.wire import CODECS
from a2a_async.wire.operations import GET
from tests.wire.values import encode_reply

THOUGHT = Part("Add the operands. ", metadata={"adk_thought": True})


def build_task(*artifacts):
    return Task(id="t", status=TaskStatus(TaskState.COMPLETED), artifacts=list(artifacts))


def build_artifact(text, turn_number=1):
    return mark_turn(Artifact([Part(text)], artifact_id=f"{turn_number}-{text}"), turn_number)


@pytest.mark.parametrize("protocol", CODECS)
def test_text_separates_turns_on_every_protocol(protocol):
    task = build_task(build_artifact("a"), build_artifact("b"), build_artifact("", 2), build_artifact("c", 3))
    codec = CODECS[protocol]
    assert task.text == "ab\n\nc"
    assert codec.read_reply(GET, encode_reply(codec, GET, task)).text == "ab\n\nc"


def test_reducer_keeps_the_turn_of_an_appended_artifact():
    reducer = TaskReducer(Snapshot(build_task(build_artifact("first"))))
    reducer.apply_update(TaskArtifactUpdateEvent("t", "", build_artifact("sec", 2)))
    reducer.apply_update(TaskArtifactUpdateEvent("t", "", Artifact([Part("ond")], artifact_id="2-sec"), append=True))
    assert reducer.task.text == "first\n\nsecond"


def test_text_concatenates_an_artifact_per_token():
    assert build_task(*map(build_artifact, ["to", "ken", "s"])).text == "tokens"


def test_mark_turn_does_not_modify_the_callers_metadata():
    metadata = {"source": "a"}
    artifact = mark_turn(Artifact([], artifact_id="a", metadata=metadata), 2)
    assert (artifact.metadata, metadata) == ({"source": "a", "taskTurn": 2}, {"source": "a"})


def test_text_excludes_thoughts_and_parts_keep_them():
    task = build_task(Artifact([THOUGHT], artifact_id="a"), Artifact([THOUGHT, Part("12")], artifact_id="b"))
    assert task.text == "12"
    assert [part.is_thought for part in task.artifacts[1].parts] == [True, False]


def test_snapshot_keeps_its_stored_field_names():
    snapshot = Snapshot(build_task(), "add", [TaskStatus(TaskState.WORKING)])
    assert jsontext.decode(jsontext.encode(snapshot)) == {
        "task": {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}},
        "skill": "add",
        "transitions": [{"state": "TASK_STATE_WORKING"}],
    }
