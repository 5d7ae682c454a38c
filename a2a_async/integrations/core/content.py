"""Converts a message's parts to prompt content."""

from base64 import b64encode
from contextlib import aclosing, suppress
from dataclasses import dataclass

from a2a_async import jsontext
from a2a_async.errors import InvalidParamsError
from a2a_async.file_source import DEFAULT_MEDIA_TYPE
from a2a_async.model import Part
from a2a_async.skills.context import TaskContext
from a2a_async.wire.files import parse_file_id

_MAX_UPLOADED_BYTES = 32 * 2**20  # They are held in memory, and model providers accept no larger request.


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file in a prompt."""

    content: bytes
    media_type: str
    filename: str | None

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    def encode_base64(self) -> str:
        return b64encode(self.content).decode()


async def load_prompt(task: TaskContext) -> list[str | Attachment]:
    """Return the parts of the task's message: text, data and text files as text, and other files as attachments.

    Raises:
        InvalidParamsError: If the files that the caller uploaded exceed 32 MiB in total.
    """
    prompt = []
    remaining_bytes = _MAX_UPLOADED_BYTES
    for part in task.message.parts:
        content = part.raw
        if part.url and parse_file_id(part.url):
            content = await _read_upload(task, part, remaining_bytes)
            remaining_bytes -= len(content or b"")
        prompt.append(_convert_part(part, content))
    return prompt


def to_text(value: object) -> str:
    """Return a string unchanged, and any other JSON value as JSON text."""
    return value if isinstance(value, str) else jsontext.encode(value).decode()


async def _read_upload(task: TaskContext, part: Part, max_size: int) -> bytes | None:
    """Return the content of `part`, or None if it is not a file that the caller has stored at this agent."""
    content = bytearray()
    try:
        async with aclosing(task.read_file(part)) as chunks:
            async for chunk in chunks:
                content += chunk
                if len(content) > max_size:
                    break
    except InvalidParamsError:
        return None
    if len(content) > max_size:
        raise InvalidParamsError(f"The uploaded files exceed the limit for a prompt ({_MAX_UPLOADED_BYTES} bytes)")
    return bytes(content)


def _convert_part(part: Part, content: bytes | None) -> str | Attachment:
    if content is None:  # A caller's URL stays text. A framework would fetch it (SSRF), or read a local file.
        return part.url or to_text(part.data if part.text is None else part.text)
    media_type = part.media_type or DEFAULT_MEDIA_TYPE
    if media_type.startswith(("text/", "application/json")):  # Most providers reject these as attachments.
        with suppress(UnicodeDecodeError):
            return f"{part.filename or 'File'}:\n{content.decode('utf-8-sig')}"
    return Attachment(content, media_type, part.filename)
