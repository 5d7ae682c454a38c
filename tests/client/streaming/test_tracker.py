"""Property tests of the reducer, and of the tracker's computation of what is new in a snapshot."""

import copy

from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_async import Artifact, Part, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus
from a2a_async.client.streaming.tracker import Tracker
from a2a_async.model import Snapshot, TaskReducer

MAX_TASK_SIZE = 10**6
SEEDED = settings(max_examples=120)
PARTS = st.one_of(
    st.text("aé😀", max_size=3).map(Part),
    st.binary(max_size=2).map(lambda raw: Part(raw=raw)),
    st.sampled_from([None, 0, {"a": 1}]).map(lambda data: Part(data=data)),
)
EVENT_INDEXES = st.sets(st.integers(0, 15))
YIELD_COUNTS = st.sets(st.integers(1, 15))


def generate_updates(append):
    artifacts = st.builds(Artifact, st.lists(PARTS, min_size=1, max_size=2), artifact_id=st.sampled_from("xyz"))
    updates = st.builds(TaskArtifactUpdateEvent, st.just("t"), st.just("c"), artifacts, append, st.booleans())
    return st.lists(updates, max_size=15)


def create_reducer():
    return TaskReducer(Snapshot(Task(id="t", context_id="c", status=TaskStatus(TaskState.WORKING))))


def reduce_events(events):
    reducer = create_reducer()
    for event in events:
        reducer.apply_update(event)
    return reducer.copy_snapshot().task


def split_into_units(parts):
    """Return each character of text and each other part, so that the division into parts is irrelevant."""
    return [unit for part in parts for unit in (part.text if part.text is not None else [part])]


def get_content(task):
    return {artifact.artifact_id: units for artifact in task.artifacts if (units := split_into_units(artifact.parts))}


def compute_expected_content(events):
    content = {}
    for event in events:
        artifact_id = event.artifact.artifact_id
        previous_units = content.get(artifact_id, []) if event.append else []
        content[artifact_id] = previous_units + split_into_units(event.artifact.parts)
    return {artifact_id: units for artifact_id, units in content.items() if units}


def track_events(events, missed_indexes, restart_counts):
    """Return the updates that a tracker yields if it gets a snapshot in place of missed events.

    After each number of yielded events in `restart_counts`, a new tracker continues from the resume token.
    """
    tracker = Tracker(MAX_TASK_SIZE, "t")
    yielded = []

    def apply_snapshot(event_count):
        nonlocal tracker
        for event in tracker.apply_snapshot(reduce_events(events[:event_count])):
            yielded.append(event)
            if len(yielded) in restart_counts:
                tracker = Tracker(MAX_TASK_SIZE, "t", resume_token=tracker.resume_token)
                apply_snapshot(event_count)
                return

    for index, event in enumerate(events):
        if index not in missed_indexes:
            if not index or index - 1 in missed_indexes:
                apply_snapshot(index)
            yielded += tracker.apply_event(copy.deepcopy(event), None)
    apply_snapshot(len(events))
    assert [type(event) for event in yielded].count(Task) == 1
    assert get_content(tracker.task) == compute_expected_content(yielded[1:]) == compute_expected_content(events)
    return yielded[1:]


@SEEDED
@given(generate_updates(st.booleans()), EVENT_INDEXES)
def test_reducer_result_is_independent_of_checkpoints(events, checkpoint_indexes):
    original_events = copy.deepcopy(events)
    reducer = create_reducer()
    for index, event in enumerate(events):
        if index in checkpoint_indexes:
            reducer = TaskReducer(reducer.copy_snapshot())
        reducer.apply_update(event)
    assert reducer.copy_snapshot().task == reduce_events(events)
    assert get_content(reduce_events(events)) == compute_expected_content(events)
    assert events == original_events


@SEEDED
@given(generate_updates(st.just(True)), EVENT_INDEXES, YIELD_COUNTS)
def test_appended_content_is_yielded_exactly_once(events, missed_indexes, restart_counts):
    assert not any(event.replaces for event in track_events(events, missed_indexes, restart_counts))


@SEEDED
@given(generate_updates(st.booleans()), EVENT_INDEXES, YIELD_COUNTS)
def test_update_that_overwrites_content_has_replaces_set(events, missed_indexes, restart_counts):
    yielded_ids = set()
    for event in track_events(events, missed_indexes, restart_counts):
        assert event.replaces == (event.artifact.artifact_id in yielded_ids and not event.append)
        yielded_ids.add(event.artifact.artifact_id)
