import json
import re

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from a2a_async.errors import EncodingError
from a2a_async.sse import Event, SSEParser, to_event
from a2a_async.sse.frames import encode_frame

SPECIAL_STRINGS = ["\n", "\r", "\r\n", "\n\n", "\0", " ", ":", "data: x", "event: x", "id: x", "\u2028", "\x85"]
TEXT = st.lists(st.sampled_from(SPECIAL_STRINGS) | st.text(max_size=4), max_size=6).map("".join)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


def parse_events(data):
    return [to_event(frame) for frame in SSEParser(len(data)).feed(data)]


def test_the_bytes_of_a_frame():
    assert encode_frame("note", "a\nb", "7") == b"id: 7\nevent: note\ndata: a\ndata: b\n\n"
    assert encode_frame("", {"b": 1, "a": None}) == b'data: {"b":1,"a":null}\n\n'


@seed(3)
@settings(max_examples=300)
@given(TEXT)
def test_no_text_can_forge_a_frame(text):
    [event] = parse_events(encode_frame("note", text))
    assert (event.event, event.text, event.id) == ("note", re.sub("\r\n?", "\n", text), None)


@seed(4)
@settings(max_examples=300)
@given(TEXT, st.sampled_from(["event", "id"]))
def test_a_name_or_id_arrives_exactly_or_is_rejected(text, field):
    fields = {"event": "note", "id": None, field: text}
    if set(text) & set("\0\r\n\x85\u2028\u2029"):
        with pytest.raises(EncodingError, match=f"SSE {field} must be text on one line"):
            encode_frame(data="a", **fields)
    else:
        assert parse_events(encode_frame(data="a", **fields)) == [
            Event(fields["event"] or "message", "a", fields["id"])
        ]


@seed(5)
@settings(max_examples=200)
@given(JSON.filter(lambda value: not isinstance(value, str)))
def test_json_is_one_line_for_any_parser_and_arrives_exactly(value):
    frame = encode_frame("", value)
    assert len(frame.decode().splitlines()) == 2
    [event] = parse_events(frame)
    assert json.loads(event.text) == value
    assert event.text == Event("", value).text
