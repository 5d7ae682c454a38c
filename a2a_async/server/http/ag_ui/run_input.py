"""Decodes AG-UI's `RunAgentInput`, and builds the equivalent A2A message."""

from hashlib import sha256
from typing import Any, Literal

import msgspec
from msgspec import Struct

from a2a_async import jsontext
from a2a_async.errors import InvalidParamsError
from a2a_async.model import Message, Part, Role, SendMessageRequest, generate_id
from a2a_async.server.request import validate_id

type Json = dict[str, Any]

METADATA_KEY = "agUi"


class ResumeEntry(Struct, rename="camel"):
    """The answer to one interrupt."""

    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunInput(Struct, rename="camel"):
    """A request for a run. `messages` stay JSON, because a snapshot must return them with all their fields."""

    thread_id: str
    run_id: str
    messages: list[Json]
    resume: list[ResumeEntry] | None = None
    state: Any = None
    context: list[Any] | None = None
    tools: list[Any] | None = None
    forwarded_props: Any = None

    def derive_run_key(self) -> str:
        """Return the run's idempotency key, which is also the prefix of the ids of its messages."""
        return derive_key(self.thread_id, self.run_id)

    def read_user_parts(self) -> list[Part] | None:
        """Return the content of the user message that ends the thread, or None if an answer follows it.

        Raises:
            InvalidParamsError: If the content is malformed.
        """
        run_key = self.derive_run_key()
        for message in reversed(self.messages):
            if message["role"] == "user":
                return _convert_content(message.get("content"))
            if message["role"] in ("assistant", "tool") and not message["id"].startswith(run_key):
                break
        return None

    def derive_user_message_id(self) -> str:
        """Return the A2A id of the thread's last user message, by which a task's history shows that it has it."""
        user_ids = (message["id"] for message in reversed(self.messages) if message["role"] == "user")
        return derive_key(self.thread_id, "message", next(user_ids, ""))

    def build_request(self, parts: list[Part], task_id: str | None = None) -> SendMessageRequest:
        """Return the request that sends `parts` in this thread, to the task `task_id` or to a new one."""
        message_id = generate_id() if task_id else self.derive_user_message_id()
        message = Message(parts, role=Role.USER, message_id=message_id, context_id=self.thread_id, task_id=task_id)
        match self.forwarded_props:
            case {"skill": str(skill_id)}:
                message.metadata = {"skill": skill_id}
        run_fields = {
            "runId": self.run_id,
            "state": self.state,
            "context": self.context or [],
            "tools": self.tools or [],
            "forwardedProps": self.forwarded_props,
        }
        return SendMessageRequest(message, metadata={METADATA_KEY: run_fields})


class _ToolCallShape(Struct):
    id: str
    function: Json


class _MessageShape(Struct, rename="camel"):
    id: str
    role: str
    tool_calls: list[_ToolCallShape] | None = None
    tool_call_id: str | None = None


class _DataSource(Struct, tag="data", rename="camel"):
    value: bytes
    mime_type: str


class _UrlSource(Struct, tag="url", rename="camel"):
    value: str
    mime_type: str | None = None


class _ContentPart(Struct):
    type: Literal["text", "image", "audio", "video", "document"]
    text: str | None = None
    source: _DataSource | _UrlSource | None = None
    metadata: Any = None


def decode_run_input(body: bytes) -> RunInput:
    """Return the run input in the JSON text `body`.

    Raises:
        InvalidParamsError: If it is not a valid `RunAgentInput`.
    """
    try:
        run_input = msgspec.json.decode(body, type=RunInput)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidParamsError(f"The body is not a RunAgentInput: {error!s:.300}") from None
    _convert_field("`messages`", run_input.messages, list[_MessageShape])
    for name, value in (("threadId", run_input.thread_id), ("runId", run_input.run_id)):
        if not validate_id(name, value):
            raise InvalidParamsError(f"`{name}` must not be empty")
    return run_input


def derive_key(*names: str) -> str:
    """Return 32 hexadecimal digits that are unique to `names`."""
    return sha256(jsontext.encode(["ag-ui", *names])).hexdigest()[:32]


def _convert_field[T](name: str, value: object, target_type: type[T]) -> T:
    try:
        return msgspec.convert(value, target_type)
    except msgspec.ValidationError as error:
        raise InvalidParamsError(f"Invalid {name}: {error!s:.300}") from None


def _convert_content(content: object) -> list[Part]:
    if isinstance(content, str):
        return [Part(content)]
    return list(map(_convert_part, _convert_field("`content` in the user message", content, list[_ContentPart])))


def _convert_part(part: _ContentPart) -> Part:
    if part.source is None:
        if part.text is None:
            raise InvalidParamsError(f"A part of type {part.type!r} in the user message has no `text` or `source`")
        return Part(part.text)
    filename = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    filename = filename if isinstance(filename, str) else None
    if isinstance(part.source, _DataSource):
        return Part(raw=part.source.value, filename=filename, media_type=part.source.mime_type)
    return Part(url=part.source.value, filename=filename, media_type=part.source.mime_type)
