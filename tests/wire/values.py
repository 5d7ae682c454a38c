"""Hypothesis strategies for the model's values, and helpers that call the codecs."""

import json
from datetime import UTC, datetime

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st

from a2a_async import jsontext, model
from a2a_async.model import Part, Role, TaskState


def run_seeded(example_count):
    apply_settings = settings(
        max_examples=example_count, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    return lambda test: seed(1)(apply_settings(test))


def build_optional(strategy):
    return st.none() | strategy


def build_json_values(leaves, keys):
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4), max_leaves=8
    )


TEXT = st.text(max_size=8) | st.sampled_from(["a\r\n\ndata: b", "\u2028\x85", "42", '"kind"'])
IDS = st.text(min_size=1, max_size=6).filter(lambda text: text not in (".", "..")) | st.just("a/b?c=d&e#f%2F")
# A user's keys may look like the protocol's own.
KEYS = st.sampled_from(["task_id", "taskId", "state", "role", "kind", "text", "value", "file", "é"])
VALUES = build_json_values(st.none() | st.booleans() | st.integers(-(2**50), 2**50) | st.just(0.5) | TEXT, KEYS)
METADATA = build_optional(st.dictionaries(KEYS, VALUES, min_size=1, max_size=2))
TIMES = st.datetimes(datetime(1970, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC))
STATES = st.sampled_from(list(TaskState)[1:])

_FILE = {"filename": build_optional(IDS), "media_type": build_optional(st.just("image/png")), "metadata": METADATA}
PARTS = st.lists(
    st.builds(Part, text=TEXT, metadata=METADATA)
    | st.builds(Part, data=VALUES, metadata=METADATA)
    | st.builds(Part, raw=st.binary(max_size=8), **_FILE)
    | st.builds(Part, url=IDS, **_FILE),
    min_size=1,
    max_size=3,
)


def build_messages(role):
    return st.builds(
        model.Message,
        parts=PARTS,
        role=st.just(role),
        message_id=IDS,
        task_id=build_optional(IDS),
        context_id=build_optional(IDS),
        metadata=METADATA,
        reference_task_ids=build_optional(st.lists(IDS, min_size=1, max_size=2)),
    )


ARTIFACTS = st.builds(
    model.Artifact,
    parts=PARTS,
    artifact_id=IDS,
    name=build_optional(IDS),
    description=build_optional(IDS),
    metadata=METADATA,
)
STATUSES = st.builds(model.TaskStatus, STATES, build_optional(build_messages(Role.AGENT)), build_optional(TIMES))
TASKS = st.builds(
    model.Task,
    id=IDS,
    context_id=IDS,
    status=STATUSES,
    artifacts=st.lists(ARTIFACTS, max_size=2),
    history=st.lists(build_messages(Role.USER) | build_messages(Role.AGENT), max_size=2),
    metadata=METADATA,
)
ARTIFACT_UPDATES = st.builds(model.TaskArtifactUpdateEvent, IDS, IDS, ARTIFACTS, st.booleans(), st.booleans())
EVENTS = st.one_of(
    TASKS,
    build_messages(Role.AGENT),
    ARTIFACT_UPDATES,
    st.builds(model.TaskStatusUpdateEvent, IDS, IDS, STATUSES, METADATA),
)


def build_webhooks(task_id):
    authentication = build_optional(st.builds(model.AuthenticationInfo, IDS, build_optional(IDS)))
    return st.builds(
        model.TaskPushNotificationConfig,
        url=IDS,
        id=IDS,
        task_id=task_id,
        token=build_optional(IDS),
        authentication=authentication,
    )


_COUNT = build_optional(st.integers(0, 100))
REQUESTS = {
    model.SendMessageRequest: st.builds(
        model.SendMessageRequest,
        message=build_messages(Role.USER),
        metadata=METADATA,
        configuration=st.builds(
            model.SendMessageConfiguration,
            st.booleans(),
            _COUNT,
            st.just(["text/plain"]),
            build_optional(build_webhooks(st.just(""))),
        ),
    ),
    model.GetTaskRequest: st.builds(model.GetTaskRequest, id=IDS, history_length=_COUNT),
    model.CancelTaskRequest: st.builds(model.CancelTaskRequest, id=IDS, metadata=METADATA),
    model.SubscribeToTaskRequest: st.builds(model.SubscribeToTaskRequest, id=IDS),
    model.ListTasksRequest: st.builds(
        model.ListTasksRequest,
        context_id=build_optional(IDS),
        status=build_optional(STATES),
        status_timestamp_after=build_optional(TIMES),
        page_size=_COUNT,
        page_token=build_optional(IDS),
        include_artifacts=build_optional(st.booleans()),
    ),
    model.TaskPushNotificationConfig: build_webhooks(IDS),
    model.PushConfigRequest: st.builds(model.PushConfigRequest, task_id=IDS, id=IDS),
    model.ListPushConfigsRequest: st.builds(model.ListPushConfigsRequest, task_id=IDS),
    model.Request: st.builds(model.Request),
}


def to_server_value(value):
    """The server passes a task to its codecs as a Snapshot."""
    return model.Snapshot(value) if isinstance(value, model.Task) else value


def encode_event(codec, event):
    """Return an event's SSE name and data."""
    name, value = codec.write_event(to_server_value(event))
    return name.encode(), jsontext.encode(value).join(codec.build_envelope(b"1"))


def encode_reply(codec, operation, reply):
    return codec.write_reply(operation, to_server_value(reply)).join(codec.build_envelope(b"1"))


def encode_json(value):
    return json.dumps(value).encode()


def remove_fields_missing_in_v03_proto(value):
    """Clear the fields that the protobuf schema of A2A 0.3 lacks, in `value` and in the messages that it contains."""
    if isinstance(value, model.Message):
        value.reference_task_ids = None
    elif isinstance(value, model.CancelTaskRequest):
        value.metadata = None
    elif isinstance(value, list):
        for item in value:
            remove_fields_missing_in_v03_proto(item)
    for name in ("message", "status", "history"):
        if child := getattr(value, name, None):
            remove_fields_missing_in_v03_proto(child)
    return value
