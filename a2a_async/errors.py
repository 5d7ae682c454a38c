"""The package's exception hierarchy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

if TYPE_CHECKING:
    from a2a_async.model import Task


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that a failed import names the extra to install.

    Args:
        extra: The name of the extra that provides the dependency.

    Raises:
        ModuleNotFoundError: If an import in the block fails.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs the package {error.name!r}. Install a2a-async with the extra {extra!r}; "
            f"in a clone: pip install '.[{extra}]'",
            name=error.name,
        ) from None


class Hint(NamedTuple):
    """An option that would fix an error.

    Attributes:
        option: The name of the keyword argument, such as `"trusted_origins"`.
        value: The value to pass, or None if the user must choose one.
        condition: The start of the sentence that ends with ", pass <option>".
        alternative: Another option that would fix the error.
    """

    option: str
    value: object = None
    condition: str = "To fix it"
    alternative: Hint | None = None


def format_keyword(hint: Hint) -> str:
    """Return `hint` as a Python keyword argument."""
    return f"{hint.option}=" if hint.value is None else f"{hint.option}={hint.value!r}"


class A2AError(Exception):
    """The base class of all errors in this package.

    Attributes:
        hint: The option that would fix the error, if there is one. `str(error)` includes it.
    """

    hint: Hint | None = None
    _details: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.format_message()

    def with_hint(self, hint: Hint) -> Self:
        """Set `hint` and return this error, for use in a `raise` statement."""
        self.hint = hint
        return self

    def add_detail(self, sentence: str) -> None:
        """Append `sentence` to the message, before the hint."""
        self._details = (*self._details, sentence)

    def format_message(self, format_option: Callable[[Hint], str | None] = format_keyword) -> str:
        """Return the message, followed by the details and the hint.

        Args:
            format_option: Formats a hint's option and value, or returns None to omit that hint.
        """
        sentences = [self._format_cause(), *self._details]
        hint = self.hint
        while hint:
            if option := format_option(hint):
                sentences.append(f"{hint.condition}, pass {option}")
            hint = hint.alternative
        return ". ".join([*(sentence.rstrip(".") for sentence in sentences[:-1]), sentences[-1]])

    def _format_cause(self) -> str:
        return super().__str__()


class EncodingError(A2AError, ValueError):
    """A value cannot be sent: it is not JSON, not valid Unicode, or too large. Nothing was sent."""


class ConversionError(A2AError, ValueError):
    """A JSON value does not match the type that it is converted to.

    Attributes:
        reason: What is wrong with the value, including the expected type.
        path: The JSON path of the invalid field, such as `$.items[0].quantity`.
    """

    def __init__(self, reason: str, path: str = "$") -> None:
        super().__init__(reason, path)
        self.reason = reason
        self.path = path

    def _format_cause(self) -> str:
        return self.reason if self.path == "$" else f"{self.reason} at `{self.path}`"


class A2AConnectionError(A2AError):
    """The connection failed.

    Attributes:
        sent: False if the request certainly did not reach the agent.
    """

    def __init__(self, message: str, *, sent: bool = True) -> None:
        super().__init__(message)
        self.sent = sent


class A2ATimeoutError(A2AError, TimeoutError):
    """The agent did not respond within the timeout that the message names.

    Attributes:
        sent: False if the request certainly did not reach the agent.
    """

    def __init__(self, message: str, *, sent: bool = True) -> None:
        super().__init__(message)
        self.sent = sent


class AuthTokenError(A2AError):
    """The client could not obtain a token from its `auth_token`, so the request was not sent.

    Attributes:
        retryable: True if the token's issuer was unreachable or overloaded, so that a retry may succeed.
    """

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class ResponseTooLargeError(A2AError):
    """A response, or one event of a stream, is larger than `max_response_size`."""


class DiscoveryError(A2AError):
    """The agent has no usable card, or its card lists no interface that this client may call."""


class SignatureError(DiscoveryError):
    """A card has no signature that the trusted keys verify."""


class HTTPStatusError(A2AError):
    """An HTTP error response that is not one of the protocol's errors.

    Attributes:
        status: The HTTP status code.
        body: The start of the response body.
        retry_after: The delay in seconds that the server requested, or None.
    """

    def __init__(self, message: str, status: int = 500, *, body: str = "", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = body
        self.retry_after = retry_after


class UnavailableError(HTTPStatusError):
    """The server is at capacity, shutting down, or disconnected from its store. A retry may succeed."""

    def __init__(self, message: str, *, body: str = "", retry_after: float | None = 1) -> None:
        super().__init__(message, 503, body=body, retry_after=retry_after)


class StoreUnavailableError(UnavailableError):
    """A store is down or full. The message may quote its driver, so a server logs it and sends a generic one."""


class StreamInterruptedError(A2AError):
    """A stream ended before its task did. Pass `task_id` and `resume_token` to `stream_task` to resume."""

    def __init__(self, message: str, task_id: str = "", resume_token: str | None = None) -> None:
        super().__init__(message)
        self.task_id = task_id
        self.resume_token = resume_token


class StreamTimeoutError(StreamInterruptedError, A2ATimeoutError):
    """A stream exceeded its overall `timeout`. The task continues to run."""


class TaskFailedError(A2AError):
    """The task failed, was rejected or was canceled.

    Attributes:
        task: The task, with the output that it had produced.
    """

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.task = task

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._format_cause()!r:.300})"

    def _format_cause(self) -> str:
        reason = self.task.status.text
        return f"Task {self.task.id!r} ended as {self.task.state}" + (f": {reason!r}" if reason else "")


class _StepError(A2AError):
    def __init__(self, message: str, step_name: str = "") -> None:
        super().__init__(message)
        self.step_name = step_name


class ReplayMismatchError(_StepError):
    """On replay, a durable skill called the step `step_name` with arguments other than the recorded ones."""


class StepInterruptedError(_StepError):
    """The step `step_name`, which has `at_most_once=True`, was interrupted. Its outcome is unknown."""


class ProtocolError(A2AError):
    """An error that A2A or JSON-RPC defines. An unknown code is raised as this class itself.

    Attributes:
        code: The JSON-RPC error code.
        reason: The `reason` of the `ErrorInfo` detail.
        data: The error details that the peer sent.
    """

    code: int = -32603
    reason: ClassVar[str] = "INTERNAL"
    http_status: ClassVar[int] = 400
    rpc_status: ClassVar[str] = "FAILED_PRECONDITION"
    data: object = None


class JSONParseError(ProtocolError):
    """The request is not JSON."""

    code = -32700
    reason = "JSON_PARSE"
    rpc_status = "INVALID_ARGUMENT"


class InvalidRequestError(ProtocolError):
    """The request is JSON, but not a request of this protocol."""

    code = -32600
    reason = "INVALID_REQUEST"
    rpc_status = "INVALID_ARGUMENT"


class MethodNotFoundError(ProtocolError):
    """The agent has no such method."""

    code = -32601
    reason = "METHOD_NOT_FOUND"
    rpc_status = "NOT_FOUND"
    http_status = 404


class InvalidParamsError(ProtocolError):
    """A parameter is missing or invalid; the message names it."""

    code = -32602
    reason = "INVALID_PARAMS"
    rpc_status = "INVALID_ARGUMENT"


class InternalError(ProtocolError):
    """The agent's server failed."""

    code = -32603
    reason = "INTERNAL_ERROR"
    rpc_status = "INTERNAL"
    http_status = 500


class TaskNotFoundError(ProtocolError):
    """The task does not exist, has expired, or belongs to another caller."""

    code = -32001
    reason = "TASK_NOT_FOUND"
    rpc_status = "NOT_FOUND"
    http_status = 404


class TaskNotCancelableError(ProtocolError):
    """The task is already in a terminal state."""

    code = -32002
    reason = "TASK_NOT_CANCELABLE"


class PushNotificationNotSupportedError(ProtocolError):
    """The agent does not support webhooks."""

    code = -32003
    reason = "PUSH_NOTIFICATION_NOT_SUPPORTED"


class UnsupportedOperationError(ProtocolError):
    """The agent does not support the operation, or not for a task in this state."""

    code = -32004
    reason = "UNSUPPORTED_OPERATION"


class ContentTypeNotSupportedError(ProtocolError):
    """The agent does not accept the media type of the request or of one of its parts."""

    code = -32005
    reason = "CONTENT_TYPE_NOT_SUPPORTED"
    rpc_status = "INVALID_ARGUMENT"


class InvalidAgentResponseError(ProtocolError):
    """The agent's response violates the protocol."""

    code = -32006
    reason = "INVALID_AGENT_RESPONSE"
    rpc_status = "INTERNAL"
    http_status = 500


class ExtendedAgentCardNotConfiguredError(ProtocolError):
    """The agent declares an extended card but has none."""

    code = -32007
    reason = "EXTENDED_AGENT_CARD_NOT_CONFIGURED"


class ExtensionSupportRequiredError(ProtocolError):
    """The agent requires an extension that the request did not activate."""

    code = -32008
    reason = "EXTENSION_SUPPORT_REQUIRED"


class VersionNotSupportedError(ProtocolError):
    """The agent does not support the requested version of A2A."""

    code = -32009
    reason = "VERSION_NOT_SUPPORTED"
