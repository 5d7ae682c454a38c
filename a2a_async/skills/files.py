"""The methods of TaskContext for large files."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from a2a_async.errors import InvalidParamsError
from a2a_async.file_source import FileContent, FileSource
from a2a_async.model import Artifact, Part
from a2a_async.skills.steps import TaskRuntime
lazy from a2a_async.conversion import from_json_value, to_json_value


class FileMethods:
    """A base class of TaskContext. docs/files.md describes the storage and its limits."""

    _runtime: TaskRuntime
    add_artifact: Callable[..., Awaitable[str]]

    async def add_file(
        self,
        content: FileContent,
        *,
        filename: str | None = None,
        media_type: str | None = None,
        name: str | None = None,
        description: str | None = None,
    ) -> Part:
        """Store a file of any size, add an artifact with its URL part, and return that part.

        In a durable skill this is a step, so a replay does not read `content` again.

        Args:
            content: A path, bytes, or an async iterable of bytes.
            filename: The file's name. The default is the last component of a path.
            media_type: The file's media type. The default is the one that its name suggests.
            name: The artifact's name.
            description: The artifact's description.

        Raises:
            EncodingError: The file exceeds `max_file_size` or the caller's quota.
            OSError: The path cannot be read.
            RuntimeError: The server has no file storage, or the skill is direct.
            UnavailableError: The storage is unavailable.
        """
        source = FileSource(content, filename, media_type)

        async def store_and_add() -> object:
            part = await self._runtime.store_file(source)
            await self.add_artifact(Artifact([part], artifact_id="", name=name, description=description))
            return to_json_value(part)

        # A replay does not compare the path, which may be in a temporary directory.
        return from_json_value(await self._runtime.record_call("add_file", (filename, name), store_and_add), Part)

    async def read_file(self, part: Part) -> AsyncGenerator[bytes]:
        """Yield the content of an inline `part`, or of a file that the task's caller has stored at this agent.

        It never requests a URL, so a caller cannot use it for SSRF.

        Raises:
            TypeError: `part` is not a Part.
            InvalidParamsError: The part holds data, another URL, or a file that is not the caller's.
            UnavailableError: The storage is unavailable.
        """
        if not isinstance(part, Part):
            raise TypeError(f"read_file() takes a Part, such as task.message.parts[0], not {type(part).__name__}")
        content = part.raw if part.text is None else part.text.encode()
        if content is not None:
            chunks = FileSource(content).iter_chunks()
        elif part.url is not None:
            chunks = self._runtime.read_stored_file(part.url)
        else:
            raise InvalidParamsError("The skill expects a file, but the part holds JSON data")
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
