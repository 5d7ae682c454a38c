"""The argument of every skill: the message to answer, and the methods that report on the work."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from a2a_async import jsontext
from a2a_async.errors import EncodingError
from a2a_async.model import APP_EVENT, PROGRESS, Artifact, Message, Metadata, Part, to_parts
from a2a_async.skills.conversations import Conversation
from a2a_async.skills.files import FileMethods
from a2a_async.skills.steps import StepMethods, TaskRuntime
from a2a_async.sse import encode_name_line

_RESERVED_EVENT_NAMES = ("task", "state", "artifact", "progress", "error", "gap")


class TurnRequest(msgspec.Struct, gc=False, array_like=True):
    """The request that a turn answers. A durable task stores it, so the field order is part of the stored format."""

    message: Message
    caller: str | None = None
    tenant: str | None = None
    claims: dict[str, Any] | None = None
    extensions: tuple[str, ...] = ()
    metadata: Metadata | None = None
    accepted_output_modes: list[str] | None = None
    agent_url: str | None = None  # the base of the URLs of its files


class TurnOutput(Protocol):
    """Where a turn's output goes. Each method that adds output raises once the turn is over."""

    def write_text(self, text: str, name: str | None) -> None: ...

    def retract_text(self, text: str, name: str | None) -> None: ...

    def add_artifact(self, artifact: Artifact) -> str: ...

    def add_status(self, content: object, metadata: Metadata | None) -> None: ...

    def schedule_flush(self) -> bool:
        """Have the added output stored soon. Returns True if the caller must await `apply_backpressure`."""

    async def apply_backpressure(self) -> None: ...

    def get_history(self) -> Sequence[Message]: ...

    def get_artifacts(self) -> Sequence[Artifact]: ...


class TaskContext[Deps = Any](StepMethods, FileMethods):
    """One turn of a task. The type parameter is the type of `deps`.

    The methods that add output raise EncodingError, and send nothing, for a value that is not JSON or exceeds a
    limit. After the turn they raise RuntimeError, or CancelledError if the turn was stopped.

    Attributes:
        message: The message that started the turn.
        id: The task's id.
        context_id: The id of the task's context.
        caller: The authenticated caller's name, or None without auth.
        claims: What the caller's credentials assert, such as the claims of a JSON Web Token.
        tenant: The tenant that the request named, or None.
        extensions: The URIs of the extensions that the caller activated.
        metadata: The request's metadata, merged over that of the task's first request.
        accepted_output_modes: The media types that the caller accepts.
        saved: A private dict that is stored when the task pauses, and restored in its next turn.
        deps: The server's `deps`, such as a database pool.
    """

    def __init__(
        self, request: TurnRequest, output: TurnOutput, runtime: TaskRuntime, saved: dict[Any, Any], deps: Deps
    ) -> None:
        self.message: Message = request.message
        self.id: str = request.message.task_id or ""
        self.context_id: str = request.message.context_id or ""
        self.caller: str | None = request.caller
        self.claims: dict[str, Any] = request.claims or {}
        self.tenant: str | None = request.tenant
        self.extensions: tuple[str, ...] = request.extensions
        self.metadata: Metadata = request.metadata or {}
        self.accepted_output_modes: list[str] = request.accepted_output_modes or []
        self.saved: dict[Any, Any] = saved
        self.deps: Deps = deps
        self._output = output
        self._runtime = runtime

    @property
    def history(self) -> list[Message]:
        """A copy of the task's messages, oldest first."""
        return jsontext.deep_copy(list(self._output.get_history()), list[Message])

    def _copy_first_message(self) -> Message:
        """Return `history[0]` without copying the other messages."""
        return jsontext.deep_copy(self._output.get_history()[0], Message)

    @property
    def artifacts(self) -> list[Artifact]:
        """A copy of the artifacts that the task has produced in all its turns."""
        return jsontext.deep_copy(list(self._output.get_artifacts()), list[Artifact])

    async def write(self, text: str, *, name: str | None = None) -> None:
        """Append `text` to this turn's text artifact. Each `name` is a separate artifact.

        Raises:
            EncodingError: `text` is not a valid string, or exceeds a size limit.
        """
        if not isinstance(text, str):
            raise EncodingError(f"write() takes text, not {type(text).__name__}; use add_artifact()")
        output = self._output
        output.write_text(text, name)
        if output.schedule_flush():
            await output.apply_backpressure()

    async def retract_text(self, text: str, *, name: str | None = None) -> None:
        """Remove `text` from the end of what this turn has written under `name`, if that ends with it.

        Readers receive an update that replaces the artifact. In a durable skill, call it in a step, and only for
        text that steps wrote.
        """
        self._output.retract_text(text, name)
        await self._flush_output()

    async def add_artifact(
        self,
        content: object = msgspec.UNSET,
        *,
        url: str | None = None,
        name: str | None = None,
        description: str | None = None,
        filename: str | None = None,
        media_type: str | None = None,
        metadata: Metadata | None = None,
        artifact_id: str | None = None,
    ) -> str:
        """Add one artifact, and return its id.

        Args:
            content: Text, bytes, a JSON value, parts or an Artifact.
            url: The URL of a file, instead of `content`.
            name: The artifact's name.
            description: The artifact's description.
            filename: The file name of each part.
            media_type: The media type of each part.
            metadata: The artifact's metadata.
            artifact_id: The artifact's id. If the task already has that id, its artifact is replaced.

        Raises:
            TypeError: Unless exactly one of `content` and `url` is given.
        """
        if (content is msgspec.UNSET) == (url is None):
            raise TypeError("add_artifact() takes either content or url=")
        artifact = to_artifact(content if url is None else Part(url=url))
        artifact.name = name or artifact.name
        artifact.description = description or artifact.description
        artifact.metadata = metadata or artifact.metadata
        artifact.artifact_id = artifact_id or artifact.artifact_id
        artifact.parts = [
            replace(part, filename=filename or part.filename, media_type=media_type or part.media_type)
            for part in artifact.parts
        ]
        artifact_id = self._output.add_artifact(artifact)
        await self._flush_output()
        return artifact_id

    async def progress(self, message: str = "", progress: float | None = None) -> None:
        """Report a `message` about the work, and its `progress` from 0 to 100. Neither is part of the answer.

        Raises:
            EncodingError: `message` is not text, or `progress` is out of range.
        """
        is_percentage = isinstance(progress, int | float) and not isinstance(progress, bool) and 0 <= progress <= 100
        if isinstance(message, int | float) or not (progress is None or is_percentage):
            raise EncodingError(f"progress() takes text and a number from 0 to 100, not {message!r}, {progress!r}")
        self._output.add_status(message or None, None if progress is None else {PROGRESS: progress})
        await self._flush_output()

    async def emit(self, name: str, data: object = "") -> None:
        """Send the application event `name`, with text or a JSON value as its `data`. Readers receive an Event.

        Raises:
            EncodingError: `name` is empty or reserved, or `data` is not JSON or exceeds a size limit.
        """
        if not encode_name_line(name) or name in _RESERVED_EVENT_NAMES:
            raise EncodingError(f"An event needs a name other than {', '.join(_RESERVED_EVENT_NAMES)}, not {name!r}")
        self._output.add_status(None, {APP_EVENT: {"name": name, "data": data}})
        await self._flush_output()

    async def send_event(self, event: str, data: object = "", id: str | None = None) -> bool:
        """Call `emit` with `event` and `data`, as `relay` does on an SSEStream. The log assigns the `id`."""
        await self.emit(event, data)
        return True

    def open_conversation(self) -> AbstractAsyncContextManager[Conversation]:
        """Return a context manager for the Conversation of this task's context.

        One task at a time holds a conversation, across replicas, and the others wait in order.

        Raises:
            EncodingError: When the block ends, `conversation.saved` cannot be stored or exceeds its limit.
        """
        return self._runtime.open_conversation()

    def get_new_messages(self) -> list[Message]:
        """Return the messages that were sent to this task while it was running, each once, oldest first.

        Raises:
            TypeError: The skill is not steerable.
        """
        return self._runtime.get_new_messages()

    async def wait_for_message(self, timeout: float | None = None) -> Message:
        """Return the next message that `get_new_messages` would return, waiting for it if necessary.

        Raises:
            TimeoutError: None arrived within `timeout` seconds.
            TypeError: The skill is not steerable.
        """
        return await self._runtime.wait_for_message(timeout)

    async def _flush_output(self) -> None:
        if self._output.schedule_flush():
            await self._output.apply_backpressure()


def to_artifact(content: object) -> Artifact:
    """Return a new artifact with `content`, whose id is empty unless `content` is an Artifact."""
    if isinstance(content, Artifact):
        return replace(content, parts=to_parts(content), index=None)
    return Artifact(to_parts(content), artifact_id="")
