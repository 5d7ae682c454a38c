from itertools import accumulate

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from a2a_async import jsontext
from a2a_async.server.event_log.records import (
    EventDecoder,
    decode_json_event,
    decode_records,
    encode_last_chunk,
    encode_record,
)
from a2a_async.stores import Record
from tests.stores.records import MISSING_HEAD

TEXTS = st.text(st.sampled_from('a"\\\n@$%{3é\u2028\U0001f600'), max_size=4)
CHUNKS = st.builds(lambda number, text: b"%d%b" % (number, jsontext.encode(text)), st.sampled_from([3, 31]), TEXTS)
EVENTS = st.lists(CHUNKS | st.just(encode_last_chunk(3)), min_size=1, max_size=4)
QUICK = settings(max_examples=100)


@QUICK
@given(st.lists(st.tuples(st.sampled_from(["r1", "r2"]), EVENTS), min_size=1, max_size=5), st.data())
def test_records_decode_from_any_position_whether_or_not_a_store_merged_them(appends, data):
    ends = accumulate(len(events) for _, events in appends)
    records = [Record(end, encode_record(run, events)) for end, (run, events) in zip(ends, appends, strict=True)]
    expected = [(run, event) for run, events in appends for event in events]
    after = data.draw(st.integers(0, len(expected) - 1))
    merged = [Record(records[-1].end, b"".join(record.data for record in records))]
    for stored in (merged, [record for record in records if record.end > after]):
        assert [(run, event) for run, events in decode_records(stored, after) for event in events] == expected[after:]


@QUICK
@given(EVENTS, TEXTS)
def test_expanding_decoding_and_merging_agree(events, context_id):
    decoder = EventDecoder(replace(MISSING_HEAD, id="0123456789", context_id=context_id + '{"text":""}'))
    decoded = [decoder.decode_event(event) for event in events]
    assert [decode_json_event(decoder.expand_event(event)) for event in events] == decoded
    merged = list(decoder.decode_merged(events))
    assert sum(count for count, _ in merged) == len(events)
    assert "".join(event.event.text for _, event in merged) == "".join(event.event.text for event in decoded)
