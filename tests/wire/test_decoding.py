"""Fields, enums, times, bytes, shapes and errors, in the forms that real peers send."""

import json
from datetime import UTC, datetime

import pytest

from a2a_async import (
    Artifact,
    HTTPStatusError,
    InvalidAgentResponseError,
    InvalidParamsError,
    Message,
    Part,
    ProtocolError,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskNotFoundError,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
    UnavailableError,
    UnsupportedOperationError,
)
from a2a_async.wire import CODECS, JSONRPC, PLAIN, REST
from a2a_async.wire import errors as wire_errors
from a2a_async.wire import operations as ops
from tests.wire.values import encode_json

A2A_PROTOCOLS = ["1.0", "rest", "0.3"]


@pytest.fixture(params=A2A_PROTOCOLS)
def codec(request):
    return CODECS[request.param]


def decode_event(value, codec=JSONRPC):
    return codec.read_event(b"", encode_json(value).join(codec.build_envelope(b"1")))


def decode_status(**fields):
    return decode_event({"statusUpdate": {"taskId": "t", "contextId": "c", "status": fields}}).status


def decode_part(**fields):
    return decode_event({"message": {"parts": [fields]}}).parts[0]


def test_snake_case_nulls_unknown_fields_and_missing_lists(codec):
    artifact = {"artifact_id": "a", "name": None, "parts": [{"text": "x", "data": None, "media_type": "a/b"}]}
    update = {"task_id": "t", "context_id": "c", "last_chunk": True, "append": None, "new": 1, "artifact": artifact}
    expected = Artifact([Part("x", media_type="a/b")], artifact_id="a")
    assert decode_event({"artifact_update": update}, codec) == TaskArtifactUpdateEvent("t", "c", expected, False, True)
    task = decode_event({"task": {"id": "t", "artifacts": [{"artifactId": "a"}], "history": None}}, codec)
    assert (task.state, task.artifacts[0].parts, task.history) == (TaskState.UNSPECIFIED, [], [])


def test_the_users_own_keys_and_values_are_never_rewritten():
    user_value = {"task_id": None, "state": "completed", "kind": "task", "parts": [{"media_type": 2**70}]}
    assert decode_part(kind="data", data=user_value, metadata=user_value) == Part(data=user_value, metadata=user_value)


def test_null_alone_is_data():
    assert decode_part(data=None) == decode_part(kind="data", data=None) == Part(data=None) != Part()


@pytest.mark.parametrize(
    ("state", "names"),
    [
        (TaskState.COMPLETED, ["completed", "COMPLETED", "TASK_STATE_COMPLETED", 3, "3"]),
        (TaskState.CANCELED, ["canceled", "cancelled", "TASK_STATE_CANCELLED", 5]),
        (TaskState.INPUT_REQUIRED, ["input-required", "input_required", 6]),
        (TaskState.AUTH_REQUIRED, ["auth-required", 8]),
        (TaskState.SUBMITTED, ["pending", 1]),
        (TaskState.WORKING, ["running", 2]),
        (TaskState.UNSPECIFIED, ["unknown", "TASK_STATE_NEW", 0, 99, None, ""]),
    ],
)
def test_states(state, names):
    assert {decode_status(state=name).state for name in names} == {state}


@pytest.mark.parametrize(
    ("role", "names"),
    [
        (Role.USER, ["user", "ROLE_USER", 1]),
        (Role.AGENT, ["agent", "AGENT", "assistant", 2]),
        (Role.UNSPECIFIED, ["tool", 9, None]),
    ],
)
def test_roles(role, names):
    assert {decode_event({"message": {"role": name, "parts": []}}).role for name in names} == {role}


@pytest.mark.parametrize(
    ("text", "microsecond"),
    [
        ("2025-03-04T05:06:07Z", 0),
        ("2025-03-04T05:06:07", 0),
        ("2025-03-04 05:06:07.5", 500_000),
        ("2025-03-04T07:36:07.123+02:30", 123_000),
        ("2025-03-04T00:06:07.123456-0500", 123_456),
        ("2025-03-04T05:06:07.123456111Z", 123_456),
        ("2025-03-04T05:06:07.123456111", 123_456),
    ],
)
@pytest.mark.parametrize("state", ["TASK_STATE_WORKING", "working"], ids=["strict", "lenient"])
def test_timestamps(state, text, microsecond):
    assert decode_status(state=state, timestamp=text).timestamp == datetime(2025, 3, 4, 5, 6, 7, microsecond, UTC)


@pytest.mark.parametrize("timestamp", ["yesterday", "", 17, {}])
def test_invalid_timestamp_does_not_lose_the_event(timestamp):
    assert decode_status(state="completed", timestamp=timestamp) == TaskStatus(TaskState.COMPLETED)


@pytest.mark.parametrize("text", ["+/+/AA==", "-_-_AA==", "+/+/AA", "-_-_AA", "+/+/\nAA=="])
def test_bytes(text):
    assert decode_part(raw=text).raw == decode_part(kind="file", file={"bytes": text}).raw == b"\xfb\xff\xbf\0"


def test_a_0_3_file():
    file = {"uri": "u", "name": "n", "mimeType": "a/b"}
    assert decode_part(kind="file", file=file) == Part(url="u", filename="n", media_type="a/b")


IDS = {"taskId": "t", "contextId": "c"}
DONE = {"status": {"state": "completed"}}
TEXT = {"parts": [{"kind": "text", "text": "x"}]}
EVENT_FORMATS = [
    ("task", "task", {"id": "t", **DONE}, Task(id="t", status=TaskStatus(TaskState.COMPLETED))),
    ("message", "message", {"role": "agent", **TEXT}, Message([Part("x")], role=Role.AGENT)),
    (
        "statusUpdate",
        "status-update",
        IDS | DONE | {"final": True},
        TaskStatusUpdateEvent("t", "c", TaskStatus(TaskState.COMPLETED)),
    ),
    (
        "artifactUpdate",
        "artifact-update",
        IDS | {"artifact": TEXT},
        TaskArtifactUpdateEvent("t", "c", Artifact([Part("x")], artifact_id="")),
    ),
]


@pytest.mark.parametrize(
    ("member", "kind", "fields", "expected"), EVENT_FORMATS, ids=[item[0] for item in EVENT_FORMATS]
)
def test_event_type_is_inferred_from_its_fields_on_every_protocol(codec, member, kind, fields, expected):
    tagged = {"kind": kind, **fields}
    for value in ({member: fields}, tagged, {member: tagged}, {"kind": kind, member: fields}, fields):
        assert decode_event(value, codec) == expected


def test_an_event_without_its_envelope_or_with_a_byte_order_mark():
    body = encode_json({"task": {"id": "t", **DONE}})
    assert (
        JSONRPC.read_event(b"", body)
        == JSONRPC.read_event(b"", b'\xef\xbb\xbf{"result":%b}' % body)
        == EVENT_FORMATS[0][3]
    )


def test_a_fetched_task_may_be_wrapped(codec):
    body = encode_json({"task": {"id": "t", **DONE}}).join(codec.build_envelope(b"1"))
    assert codec.read_reply(ops.GET, body) == EVENT_FORMATS[0][3]


def test_a_status_or_its_message_as_bare_text():
    assert decode_status(state="failed", message="why").text == "why"
    assert decode_event({"task": {"id": "t", "status": "completed"}}).state is TaskState.COMPLETED


def test_chunk_fields_on_either_side_of_the_artifact():
    inside = decode_event({**IDS, "artifact": {**TEXT, "append": True, "lastChunk": True, "index": 2}})
    outside = decode_event({**IDS, "artifact": TEXT, "append": True, "lastChunk": True, "index": 2})
    assert inside == outside and (inside.append, inside.last_chunk, inside.artifact.index) == (True, True, 2)


def test_a_webhook_in_snake_case(codec):
    body = encode_json({"task_id": "t", "push_notification_config": {"url": "u"}}).join(codec.build_envelope(b"1"))
    webhook = codec.read_reply(ops.GET_WEBHOOK, body)
    assert (webhook.task_id, webhook.url) == ("t", "u")


@pytest.mark.parametrize("result", [b"null", b"{}"])
def test_an_empty_reply(codec, result):
    assert codec.read_reply(ops.DELETE_WEBHOOK, result.join(codec.build_envelope(b"1"))) == ops.Empty()


@pytest.mark.parametrize(("name", "data"), [(b"", b"[DONE]"), (b"", b"{}"), (b"ping", b'{"id":1}'), (b"", b"ok")])
def test_a_keep_alive_is_no_event(codec, name, data):
    assert codec.read_event(name, data) is None


@pytest.mark.parametrize("value", [{"message": {"parts": [{"raw": "not base64!"}]}}, {"message": {"parts": 1}}])
def test_an_event_that_cannot_be_read_raises_and_names_the_field(codec, value):
    with pytest.raises(InvalidAgentResponseError, match="parts"):
        decode_event(value, codec)


INFO = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "TASK_NOT_FOUND"}
NOT_FOUND = [
    {"code": -32001, "message": "gone"},
    {"code": -32603, "message": "gone", "data": [INFO]},
    {"code": 400, "message": "gone", "details": [{"@type": "other"}, INFO]},
    {"code": -32000, "message": "gone", "data": INFO},
]


@pytest.mark.parametrize("error", NOT_FOUND)
def test_error_type_is_selected_by_reason_or_code(codec, error):
    body = encode_json({"error": error})
    for name in (b"error", b""):
        with pytest.raises(TaskNotFoundError, match=r"^gone$"):
            codec.read_event(name, body)
    for operation in (ops.SEND, ops.GET, ops.DELETE_WEBHOOK):  # with HTTP 200
        with pytest.raises(TaskNotFoundError):
            codec.read_reply(operation, body)
    assert {type(wire_errors.decode_error_response(code, body, None)) for code in (400, 404, 500)} == {
        TaskNotFoundError
    }


def test_an_unknown_error_keeps_its_code_and_data():
    with pytest.raises(ProtocolError) as raised:
        JSONRPC.read_event(b"", encode_json({"error": {"code": -32050, "message": "busy", "data": {"a": 1}}}))
    assert (type(raised.value), raised.value.code, raised.value.data) == (ProtocolError, -32050, {"a": 1})


@pytest.mark.parametrize("protocol", CODECS)
def test_an_error_frame_in_plain_text_cannot_write_to_a_terminal(protocol):
    with pytest.raises(ProtocolError) as raised:
        CODECS[protocol].read_event(b"error", b"it broke\n\x1b[2J" + b"x" * 10_000)
    assert str(raised.value).startswith(r"it broke\n\x1b[2J") and len(str(raised.value)) < 600


@pytest.mark.parametrize(("code", "kind"), [(404, HTTPStatusError), (500, HTTPStatusError), (503, UnavailableError)])
def test_non_protocol_error_keeps_its_http_status(code, kind):
    error = wire_errors.decode_error_response(code, b"<h1>No</h1>", 3)
    assert (type(error), error.status, error.body, error.retry_after) == (kind, code, "<h1>No</h1>", 3)


def test_error_quotes_prefix_of_non_json_reply(codec):
    with pytest.raises(InvalidAgentResponseError, match="<html>"):
        codec.read_reply(ops.GET, b"<html>")


def test_request_with_unknown_state_is_rejected_with_field_name():
    with pytest.raises(InvalidParamsError, match="status"):
        REST.read_request(ops.LIST, {"status": "finished"}, b"")


def test_answer_is_read_from_artifacts_status_or_history():
    message = {"role": "agent", **TEXT}
    for fields in (
        {"artifacts": [{"parts": [{"text": ""}]}, TEXT]},
        {"status": {"state": "completed", "message": message}},
        {"history": [{"role": "user", "parts": [{"text": "prompt"}]}, message]},
    ):
        assert decode_event({"id": "t", **DONE, **fields}).text == "x"
    assert decode_event({"id": "t", "status": {"state": "working", "message": message}}).text == ""
    assert decode_event({"id": "t", **DONE, "history": [{"role": "user", **TEXT}]}).text == ""


def test_a_plain_task_from_another_server():
    artifacts = [{"id": "a", "type": "log", "mimeType": "text/plain", "content": "x"}, [1], "y"]
    task = PLAIN.read_reply(
        ops.GET, encode_json({"id": 7, "state": "running", "artifacts": artifacts, "output": {"n": 1}})
    )
    assert (task.id, task.state, task.text, task.data) == ("7", TaskState.WORKING, "xy", {"n": 1})
    assert task.artifacts[0] == Artifact([Part("x", media_type="text/plain")], artifact_id="a", name="log")


def test_minimal_plain_replies():
    assert PLAIN.read_reply(ops.SEND, b'{"id":"t"}').task.state is TaskState.SUBMITTED
    canceled = PLAIN.read_reply(ops.CANCEL, b"ok")
    assert (canceled.state, canceled.status.text) == (TaskState.CANCELED, "ok")


@pytest.mark.parametrize(("name", "data"), [("note", "42"), ("progress", "half way"), ("state", '{"mood": 1}')])
def test_any_other_plain_event_keeps_its_exact_text(name, data):
    assert PLAIN.read_event(name.encode(), data.encode()).app_event == (name, data)


@pytest.mark.parametrize("protocol", ["0.3", "rest-0.3", "plain"])
def test_unsupported_operation_is_rejected_before_sending(protocol):
    with pytest.raises(UnsupportedOperationError, match="ListTasks"):
        CODECS[protocol].write_request(ops.LIST, ops.ListTasksRequest())


def test_invalid_argument_without_error_info_is_invalid_params():
    error = {"code": 400, "status": "INVALID_ARGUMENT", "message": "no parts", "details": [{"fieldViolations": []}]}
    assert type(wire_errors.decode_error_response(400, encode_json({"error": error}), None)) is InvalidParamsError


@pytest.mark.parametrize(
    ("code", "rpc_status"), [(400, "INVALID_ARGUMENT"), (415, "INVALID_ARGUMENT"), (500, "INTERNAL")]
)
def test_http_rejection_has_a_valid_rpc_status_and_error_info(code, rpc_status):
    error = json.loads(REST.write_error(HTTPStatusError("no", code), b"null")[1])["error"]
    assert (error["code"], error["status"]) == (code, rpc_status)
    assert error["details"][0]["@type"] == INFO["@type"]
