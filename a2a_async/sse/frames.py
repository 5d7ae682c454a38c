"""Server-sent events and their encoding as frames. No I/O."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from a2a_async import jsontext
from a2a_async.errors import EncodingError

# No blank line follows: older Python clients crash on a comment and a blank line after an `id:`.
HEARTBEAT = b": heartbeat\n"

_UNSAFE_IN_FIELD = re.compile("[\0\r\n\x85\u2028\u2029\ud800-\udfff]")


@dataclass(slots=True)
class Event:
    """A named event. On a received one, `data` is the decoded JSON object or array, else the text."""

    event: str
    data: Any = ""
    id: str | None = None
    _text: str | None = field(default=None, repr=False, compare=False)

    @classmethod
    def received(cls, event: str, text: str, id: str | None = None) -> Event:
        """Build the event named `event` from the received `text`, decoding a JSON object or array."""
        data = text
        if text.lstrip().startswith(("{", "[")):
            with suppress(ValueError):
                data = jsontext.decode(text)
        return cls(event, data, id, text)

    @property
    def text(self) -> str:
        """The data exactly as it is transmitted."""
        if self._text is not None:
            return self._text
        return self.data if isinstance(self.data, str) else jsontext.encode(self.data).decode()


def get_payload(event: Event) -> object:
    """Return the data to forward. Received JSON text is preserved exactly, unless `event.data` was modified."""
    text = event._text
    return text if text is not None and Event.received("", text).data == event.data else event.data


def encode_data(data: object) -> bytes:
    """Return the `data` field's value: text as is, over several lines if needed, and anything else as JSON."""
    if not isinstance(data, str):
        return jsontext.encode_checked(data)
    try:
        text = data.encode()
    except UnicodeEncodeError as error:
        raise EncodingError(f"The text is not valid Unicode: {error.reason}") from None
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\n", b"\ndata: ")


def encode_frame(event: str, data: object, id: str | None = None) -> bytes:
    """Return the complete frame for the name `event`, `data` and `id`, or raise EncodingError."""
    frame = b"%bdata: %b\n\n" % (encode_name_line(event), encode_data(data))
    return frame if id is None else _encode_field("id", id) + frame


@lru_cache(256)
def encode_name_line(event: str) -> bytes:
    """Return the `event` field for the name `event`, or raise EncodingError."""
    return _encode_field("event", event) if event else b""


def _encode_field(name: str, value: str) -> bytes:
    if not isinstance(value, str) or _UNSAFE_IN_FIELD.search(value):
        raise EncodingError(f"An SSE {name} must be text on one line, not {value!r}")
    return f"{name}: {value}\n".encode()
