"""Every value decodes to what was encoded, on every HTTP protocol."""

import re
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_async import ProtocolError, model
from a2a_async.model import PREVIOUS_STATE, Message, Part, Role, TaskState, TaskStatus, TaskStatusUpdateEvent
from a2a_async.wire import CODECS, PLAIN, JsonRpc
from a2a_async.wire import operations as ops
from a2a_async.wire.errors import decode_error_response
from a2a_async.wire.jsonrpc import read_envelope
from tests.wire import values
from tests.wire.values import encode_event, encode_reply, run_seeded

for_each_a2a_protocol = pytest.mark.parametrize("protocol", ["1.0", "rest", "0.3"])


def round_trip_request(codec, operation, request):
    method, target, body = codec.write_request(operation, request)
    if isinstance(codec, JsonRpc):
        envelope = read_envelope(body)
        assert (
            envelope.method == codec.get_method(operation)
            and codec.select_dialect(envelope.params).version == codec.version
        )
        return codec.read_request(operation, envelope.params)
    path, _, query = target.partition("?")
    match = re.fullmatch(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", codec.get_route(operation)), f"{method} {path}")
    fields = dict(parse_qsl(query)) | {name: unquote(value) for name, value in match.groupdict().items()}
    return codec.read_request(operation, fields, body or b"")


@for_each_a2a_protocol
@run_seeded(100)
@given(st.data())
def test_requests(protocol, data):
    operation = data.draw(st.sampled_from([item for item in ops.OPERATIONS if item.v03_method or protocol != "0.3"]))
    request = data.draw(values.REQUESTS[operation.request_type])
    assert round_trip_request(CODECS[protocol], operation, request) == request


@for_each_a2a_protocol
@run_seeded(60)
@given(values.EVENTS)
def test_events_and_replies(protocol, event):
    codec = CODECS[protocol]
    assert codec.read_event(*encode_event(codec, event)) == event
    if isinstance(event, model.Task | Message):
        assert codec.read_reply(ops.SEND, encode_reply(codec, ops.SEND, event)).event == event
    if isinstance(event, model.Task):
        assert codec.read_reply(ops.GET, encode_reply(codec, ops.GET, event)) == event


@for_each_a2a_protocol
@pytest.mark.parametrize("role", [Role.USER, Role.AGENT])
def test_text_status_keeps_every_field(protocol, role):
    names = {"message_id": "m", "context_id": "c", "task_id": "t", "extensions": ["e"], "reference_task_ids": ["r"]}
    message = Message([model.Part("a", metadata={"p": 1})], role=role, metadata={"m": 2}, **names)
    status = model.TaskStatus(model.TaskState.INPUT_REQUIRED, message, datetime(2026, 1, 2, tzinfo=UTC))
    event = model.TaskStatusUpdateEvent("t", "c", status, {"u": 3})
    codec = CODECS[protocol]
    assert codec.read_event(*encode_event(codec, event)) == event


@for_each_a2a_protocol
@run_seeded(15)
@given(values.build_webhooks(values.IDS))
def test_webhook_replies(protocol, webhook):
    codec = CODECS[protocol]
    for operation, reply in (
        (ops.GET_WEBHOOK, webhook),
        (ops.LIST_WEBHOOKS, model.ListPushConfigsResponse([webhook])),
        (ops.LIST_WEBHOOKS, model.ListPushConfigsResponse([])),
        (ops.DELETE_WEBHOOK, model.Empty()),
    ):
        assert codec.read_reply(operation, encode_reply(codec, operation, reply)) == reply


@pytest.mark.parametrize("protocol", CODECS)
def test_errors(protocol):
    codec = CODECS[protocol]
    for error_type in ProtocolError.__subclasses__():
        status, body = codec.write_error(error_type("because"), b"1")
        with pytest.raises(error_type, match=r"^because$"):
            codec.read_event(b"error", body)
        assert type(decode_error_response(status, body, None)) is error_type


@run_seeded(100)
@given(values.build_messages(Role.USER), values.METADATA)
def test_a_plain_message(message, metadata):
    message.metadata = {"skill": "act"}
    decoded = round_trip_request(PLAIN, ops.SEND, model.SendMessageRequest(message=message, metadata=metadata))
    assert (decoded.message.task_id, decoded.message.context_id) == (message.task_id, message.context_id)
    assert (decoded.message.metadata, decoded.metadata or None) == ({"skill": "act"}, metadata)
    match message.parts:
        case [Part(data={"text": str(text)}, metadata=None)]:
            assert decoded.message.parts == [*message.parts, Part(text)]
        case _:
            assert decoded.message.parts == message.parts


@run_seeded(60)
@given(values.TASKS)
def test_plain_task_keeps_all_fields_except_history(task):
    task.history = task.history[:1] if task.history and task.history[0].role is Role.USER else []
    decoded = PLAIN.read_reply(ops.GET, encode_reply(PLAIN, ops.GET, task))
    assert (decoded.id, decoded.context_id, decoded.metadata) == (task.id, task.context_id, task.metadata)
    assert (decoded.state, decoded.status.timestamp) == (task.state, task.status.timestamp)
    assert (decoded.artifacts, decoded.text, decoded.data) == (task.artifacts, task.text, task.data)
    assert PLAIN.read_event(*encode_event(PLAIN, task)) == decoded


@run_seeded(60)
@given(values.ARTIFACT_UPDATES)
def test_a_plain_artifact(update):
    update.context_id = ""
    assert PLAIN.read_event(*encode_event(PLAIN, update)) == update


@run_seeded(60)
@given(values.STATUSES)
def test_plain_state_transition(status):
    update = TaskStatusUpdateEvent("t", "c", status, {PREVIOUS_STATE: TaskState.WORKING})
    decoded = PLAIN.read_event(*encode_event(PLAIN, update))
    assert (decoded.state, decoded.text, decoded.status.timestamp) == (status.state, status.text, status.timestamp)
    assert (decoded.status.message and decoded.status.message.data) == (status.message and status.message.data)


@pytest.mark.parametrize("progress", [None, 0, 12.5, 100])
def test_plain_progress(progress):
    status = TaskStatus(TaskState.WORKING, Message([Part("reading")], role=Role.AGENT))
    update = TaskStatusUpdateEvent("t", "c", status, {"progress": progress})
    decoded = PLAIN.read_event(*encode_event(PLAIN, update))
    assert (decoded.text, decoded.progress) == ("reading", progress)
