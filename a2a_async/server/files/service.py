"""What messages and skills do with files."""

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from a2a_async.errors import EncodingError, HTTPStatusError, InvalidParamsError
from a2a_async.file_source import FileSource
from a2a_async.model import Message, Part
from a2a_async.server.files.repository import FileRepository
from a2a_async.server.request import RequestInfo
from a2a_async.wire.files import parse_file_id

logger = logging.getLogger(__name__)


class TaskFileService:
    """Connects tasks to `repository`, which is None without file storage. `locate_agent` gives the agent's URL."""

    def __init__(self, repository: FileRepository | None, locate_agent: Callable[[RequestInfo], str | None]) -> None:
        self._repository = repository
        self._skill_repository = repository and repository.add_retries()  # A request gets a 503 instead.
        self._locate_agent = locate_agent

    def get_agent_url(self, request: RequestInfo) -> str | None:
        """Return the base of the URLs of the files that a turn for `request` adds, if it is known."""
        try:
            return self._locate_agent(request) if self._repository else None
        except HTTPStatusError:  # A malformed Host header must not fail a message that may never add a file.
            return None

    async def attach_files(self, scope: str, message: Message) -> None:
        """Make the files that `message` refers to live as long as its task. Any other URL is left to the skill."""
        if self._repository and message.task_id:
            for file_id in {parse_file_id(part.url) for part in message.parts if part.url}:
                if file_id:
                    await self._repository.catalog.attach_file(scope, file_id, message.task_id)

    async def store_output(self, scope: str, task_id: str, agent_url: str | None, source: FileSource) -> Part:
        """Store a file of the task `task_id`, and return its part. `TaskContext.add_file` lists the exceptions."""
        if self._skill_repository is None:
            raise RuntimeError("add_file() needs file storage that all replicas share; pass files= to A2AServer")
        if agent_url is None:
            logger.warning("The URL of a file of task %s is relative, because public_url is not set", task_id)
        try:
            async with aclosing(source.iter_chunks()) as chunks:
                file = await self._skill_repository.store_file(
                    scope,
                    chunks,
                    filename=source.filename,
                    media_type=source.media_type,
                    expected_size=await source.get_size(),
                    task_id=task_id,
                )
        except HTTPStatusError as error:
            if error.status != 413:
                raise
            raise EncodingError(str(error)) from None
        return file.build_part(agent_url or "")

    async def read_stored_file(self, scope: str, url: str) -> AsyncGenerator[bytes]:
        """Yield the content of the file of `scope` that `url` names, or raise InvalidParamsError."""
        repository = self._skill_repository
        file_id = parse_file_id(url)
        if not (repository and file_id):
            raise InvalidParamsError(
                "This agent does not fetch a file from a URL. Send the file's bytes in the part"
                + (", or upload it to the agent" if repository else "")
            )
        file = await repository.catalog.get_live_file(scope, file_id)
        if file is None:
            raise InvalidParamsError(
                f"The file {file_id} does not exist, has expired, or belongs to another caller or tenant"
            )
        async with aclosing(repository.read_content(file, 0, file.size)) as chunks:
            async for chunk in chunks:
                yield chunk
