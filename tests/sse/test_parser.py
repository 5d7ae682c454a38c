import re
from itertools import pairwise

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from a2a_async.errors import ResponseTooLargeError
from a2a_async.sse import Event, SSEParser, to_event

BOM = b"\xef\xbb\xbf"


def parse_chunks(chunks, max_size=10_000):
    parser = SSEParser(max_size)
    return [frame for chunk in [*chunks, b""] for frame in parser.feed(chunk)]


def split_bytewise(data):
    return [data[i : i + 1] for i in range(len(data))]


def split_at_offsets(data, offsets):
    return [data[a:b] for a, b in pairwise([0, *sorted(offset % (len(data) + 1) for offset in offsets), len(data)])]


@pytest.mark.parametrize("feed", [lambda data: [data], split_bytewise], ids=["whole", "bytewise"])
@pytest.mark.parametrize(
    ("data", "frames"),
    [
        (b"data: a\n\n", [(b"", b"a", None)]),
        (b"data: a\r\ndata: b\r\n\r\n", [(b"", b"a\nb", None)]),
        (b"data: a\rdata: b\r\r", [(b"", b"a\nb", None)]),
        (b"data:a\n\ndata:  b\n\n", [(b"", b"a", None), (b"", b" b", None)]),
        (b"data\n\ndata\ndata\n\n", [(b"", b"", None), (b"", b"\n", None)]),
        (b"id: 7\nevent: e\ndata: a:b\n\ndata: c\n\n", [(b"e", b"a:b", b"7"), (b"", b"c", None)]),
        (b"event: lost\n\ndata: a\n\n", [(b"", b"a", None)]),
        (b"id: 7\n\ndata: a\n\n", [(b"", b"a", b"7")]),
        (b"id: 1\nid: a\0b\ndata: a\n\nid\ndata: b\n\n", [(b"", b"a", b"1"), (b"", b"b", b"")]),
        (b": note\ndata: a\n: note\nData: x\nother: y\n\n", [(b"", b"a", None)]),
        (BOM + b"data: a\n\n" + BOM + b"data: b\n\n", [(b"", b"a", None)]),
        (BOM + BOM + b"data: a\n\n", []),
        (b"data: a\x0b\x0c\x1c\xc2\x85b\n\n", [(b"", b"a\x0b\x0c\x1c\xc2\x85b", None)]),
        (b"data: a\n\ndata: half\n", [(b"", b"a", None)]),
    ],
)
def test_the_whatwg_rules(feed, data, frames):
    assert parse_chunks(feed(data)) == frames


@pytest.mark.parametrize(
    ("value", "seconds"), [(b"1500", 1.5), (b"0", 0), (b"1.5", None), (b"-1", None), (b"9" * 5000, None)]
)
def test_retry_accepts_digits_only(value, seconds):
    parser = SSEParser(10_000)
    parser.feed(b"retry: " + value + b"\n")
    assert parser.retry == seconds


def parse_with_reference_algorithm(data):
    """The standard's algorithm on a whole body, written for clarity: (name, data, last event id)."""
    events = []
    name = b""
    lines = []
    last_id = b""
    for line in re.split(rb"\r\n|\n|\r", data.removeprefix(BOM))[:-1]:
        field, value = re.fullmatch(rb"([^:]*)(?:: ?(.*))?", line).groups(b"")
        if not line:
            events += [(name, b"\n".join(lines), last_id)] if lines else []
            name = b""
            lines = []
        elif field == b"data":
            lines.append(value)
        elif field == b"event":
            name = value
        elif field == b"id" and b"\0" not in value:
            last_id = value
    return events


ENDS = st.sampled_from([b"\n", b"\r", b"\r\n", b"\n\n", b"\r\r", b"\r\n\r\n", b""])
STARTS = st.sampled_from([b"data", b"data:", b"data: ", b"id:", b"id", b"event: ", b":", b"", BOM])
BODIES = st.lists(st.tuples(STARTS, st.binary(max_size=4), ENDS).map(b"".join), min_size=3).map(b"".join)


@seed(1)
@settings(max_examples=400)
@given(BODIES, st.lists(st.integers(0, 500)))
def test_any_body_split_anywhere_reads_as_the_standard_says(body, offsets):
    for chunks in (split_at_offsets(body, offsets), split_bytewise(body)):
        events = []
        last_id = b""
        for name, data, event_id in parse_chunks(chunks):
            last_id = last_id if event_id is None else event_id
            events.append((name, data, last_id))
        assert events == parse_with_reference_algorithm(body)


FRAME_LINES = st.sampled_from(
    [b"id: 1", b"id: ", b"id: \0", b"id:2", b"data: a", b"data: a\rb", b"data:", b"event: e", b""]
)
NEARLY_SIMPLE_FRAMES = st.one_of(
    st.just(b"id: 7\ndata: x\n\n"), st.tuples(FRAME_LINES, FRAME_LINES).map(lambda lines: b"%b\n%b\n\n" % lines)
)


@seed(1)
@settings(max_examples=200)
@given(st.lists(st.lists(NEARLY_SIMPLE_FRAMES, max_size=3).map(b"".join), max_size=5))
def test_chunks_of_complete_frames_parse_like_single_bytes(chunks):
    assert parse_chunks(chunks) == parse_chunks(split_bytewise(b"".join(chunks)))


@seed(2)
@settings(max_examples=200)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=4), st.lists(st.integers(0, 200)))
def test_the_limit_is_on_data_and_does_not_depend_on_the_split(lengths, offsets):
    lines = [b"x" * length for length in lengths]
    body = BOM + b"".join(b"data: %b\n" % line for line in lines) + b"event: late\nid: 0123456789\n\n"
    data = b"\n".join(lines)
    for chunks in (split_at_offsets(body, offsets), split_bytewise(body)):
        assert parse_chunks(chunks, len(data)) == [(b"late", data, b"0123456789")]
        with pytest.raises(ResponseTooLargeError):
            parse_chunks(chunks, len(data) - 1)


@pytest.mark.parametrize("piece", [b"x" * 100, b"data: " + b"x" * 100 + b"\n", b"data\n" * 100])
def test_an_event_that_never_ends_is_rejected(piece):
    with pytest.raises(ResponseTooLargeError, match="1000 bytes"):
        parse_chunks([piece] * 30, 1000)


def test_a_name_and_an_id_count_towards_the_buffer_limit():
    with pytest.raises(ResponseTooLargeError):
        parse_chunks([b"event: " + b"x" * 9000 + b"\n", b"id: " + b"x" * 9000 + b"\n"], 10_000)


def test_comments_and_small_events_never_add_up_to_the_limit():
    assert len(parse_chunks([b": heartbeat\n" * 500, b"data: a\n\n"] * 100, 10)) == 100


def test_events_before_one_that_is_too_large_are_returned_first():
    parser = SSEParser(5)
    assert parser.feed(b"data: a\n\ndata: too large\n\ndata: b\n\n") == [(b"", b"a", None)]
    with pytest.raises(ResponseTooLargeError):
        parser.feed(b"")


@pytest.mark.parametrize(
    ("text", "data"),
    [("42", "42"), ("null", "null"), ('"a"', '"a"'), ("{oops", "{oops"), (' {"a": 1}', {"a": 1}), ("[]", [])],
)
def test_only_objects_and_arrays_are_decoded(text, data):
    event = to_event((b"", text.encode(), None))
    assert (event, event.text) == (Event("message", data), text)


def test_broken_utf8_and_deep_json_stay_text():
    assert to_event((b"\xff", b"a\xff", b"\xff")) == Event("\ufffd", "a\ufffd", "\ufffd")
    assert to_event((b"", b"[" * 100_000, None)).data == "[" * 100_000


@pytest.mark.parametrize(
    ("data", "expected"),
    [(b"", False), (b"data: a\n\n: hea", False), (b"da", True), (b"id: 1\n", True), (b"data\n", True)],
)
def test_is_mid_event_reports_an_incomplete_event(data, expected):
    parser = SSEParser(100)
    parser.feed(data)
    assert parser.is_mid_event is expected
