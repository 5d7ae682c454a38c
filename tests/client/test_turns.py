"""`Task.text` separates the turns of a server that does not mark them."""

import pytest

from a2a_async import Artifact, Part, Task, TaskState, TaskStatus
from a2a_async.client import turns
from tests.client.peers import build_chunk, build_status_update, build_task, serve_a2a_peer


def build_peer_task(state, *texts):
    """Each text has an artifact id of its own, as with peers that stream one artifact per token."""
    artifacts = [{"artifactId": text, "parts": [{"text": text}]} for text in texts]
    return build_task(state, artifacts=artifacts)


def build_model_task(*texts, task_id="t"):
    artifacts = [Artifact([Part(text)], artifact_id="") for text in texts]
    return Task(id=task_id, status=TaskStatus(TaskState.COMPLETED), artifacts=artifacts)


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_follow_up_separates_turns_but_not_tokens(streaming):
    completed = build_peer_task("completed", "Hel", "lo", "By", "e")
    chunks = [build_chunk(text, append=False, artifactId=text) for text in ("By", "e")]
    async with serve_a2a_peer(
        streaming=streaming,
        GetTask=[build_peer_task("input_required", "Hel", "lo")["task"], completed["task"]],
        SendStreamingMessage=[[*chunks, build_status_update("completed")]],
        SendMessage=[completed],
        ListTasks=[{"tasks": [completed["task"]]}],
    ) as (client, url, _):
        tasks = [await client.run_task(url, "more", task_id="t"), await client.get_task_status(url, "t")]
        tasks += [task async for task in client.list_tasks(url, include_artifacts=True)]
    assert [task.text for task in tasks] == ["Hello\n\nBye"] * 3


@pytest.mark.parametrize("context_id", [None, "c"])
async def test_a_submitted_follow_up_separates_turns(context_id):
    async with serve_a2a_peer(
        GetTask=[build_peer_task("input_required", "one")["task"]],
        SendMessage=[build_peer_task("completed", "one", "two")],
    ) as (client, url, _):
        assert (await client.submit_task(url, "more", task_id="t", context_id=context_id)).text == "one\n\ntwo"


@pytest.mark.parametrize(
    ("texts", "expected"),
    [(["a", "b", "c", "d"], "a\n\nbc\n\nd"), (["a", "", "bc"], "a\n\nbc"), (["x", "y", "z", "w"], "xyzw")],
    ids=["three turns", "empty artifact", "replaced output"],
)
def test_boundaries_match_by_content(texts, expected):
    boundaries = turns.TurnBoundaries()
    boundaries.record_boundary(build_model_task("a"))
    boundaries.record_boundary(build_model_task("a", "b", "c"))
    assert boundaries.mark_turns(build_model_task(*texts)).text == expected


def test_the_least_recently_answered_task_is_evicted(monkeypatch):
    monkeypatch.setattr(turns, "MAX_REMEMBERED_TASKS", 2)
    boundaries = turns.TurnBoundaries()
    for task_id in "xyxz":
        boundaries.record_boundary(build_model_task("a", task_id=task_id))
    texts = [boundaries.mark_turns(build_model_task("a", "b", task_id=task_id)).text for task_id in "xyz"]
    assert texts == ["a\n\nb", "ab", "a\n\nb"]
