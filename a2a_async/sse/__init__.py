"""Server-sent events: framing, parsing and serving. Nothing here depends on A2A."""

from a2a_async.sse.frames import Event, encode_data, encode_name_line
from a2a_async.sse.parser import Frame, SSEParser, to_event
lazy from a2a_async.sse.stream import CloseReason, SSEStream

__all__ = ["CloseReason", "Event", "Frame", "SSEParser", "SSEStream", "encode_data", "encode_name_line", "to_event"]
