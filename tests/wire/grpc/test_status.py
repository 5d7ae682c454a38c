"""Errors keep their type, message and retry delay through a gRPC status."""

import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode

from a2a_async import HTTPStatusError, InternalError, ProtocolError, TaskNotCancelableError, TaskNotFoundError
from a2a_async.wire.grpc.status import Status, decode_error, encode_error


@pytest.mark.parametrize("error_type", ProtocolError.__subclasses__())
def test_protocol_error_round_trips(error_type):
    error = decode_error(encode_error(error_type("because")))
    assert (type(error), str(error)) == (error_type, "because")


@pytest.mark.parametrize("http_status", [400, 401, 403, 413, 429, 503])
def test_rejection_keeps_its_http_status_and_retry_delay(http_status):
    error = decode_error(encode_error(HTTPStatusError("because", http_status, retry_after=2.5)))
    assert (error.status, error.retry_after) == (http_status, 3)


def test_details_are_a_google_rpc_status():
    status = status_pb2.Status.FromString(encode_error(TaskNotFoundError("gone")).details)
    info = error_details_pb2.ErrorInfo()
    assert status.details[0].Unpack(info)
    assert (status.code, status.message, info.reason, info.domain) == (5, "gone", "TASK_NOT_FOUND", "a2a-protocol.org")


@pytest.mark.parametrize(
    ("status", "error_type", "message"),
    [
        (Status(StatusCode.UNIMPLEMENTED, "TaskNotCancelableError: done", b""), TaskNotCancelableError, "done"),
        (Status(StatusCode.NOT_FOUND, "gone", b"\xff"), TaskNotFoundError, "gone"),
        (Status(StatusCode.UNKNOWN, "\x1b[2J", b""), InternalError, r"\x1b[2J"),
    ],
)
def test_status_without_error_info(status, error_type, message):
    error = decode_error(status)
    assert (type(error), str(error)) == (error_type, message)


def test_long_message_fits_the_default_metadata_limit():
    status = encode_error(InternalError("é" * 10_000))
    assert 3 * len(status.message.encode()) + 2 * len(status.details) < 8192
