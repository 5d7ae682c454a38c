import pytest
from hypothesis import given
from msgspec.structs import replace

from a2a_async.server.event_log.feed import Batch
from a2a_async.server.http.event_writer import EventWriter
from a2a_async.server.service.subscription import SnapshotBatch
from a2a_async.wire import JSONRPC, JSONRPC_03, PLAIN, REST, REST_03
from a2a_async.wire.jsonrpc_v03 import _MIXED_DIALECT
from tests.server.event_log.test_records import EVENTS, QUICK, TEXTS
from tests.stores.records import MISSING_HEAD


@pytest.mark.parametrize("codec", [JSONRPC, JSONRPC_03, _MIXED_DIALECT, REST, REST_03, PLAIN])
@QUICK
@given(EVENTS, TEXTS)
def test_a_template_gives_the_same_frame_as_the_codec(codec, events, context_id):
    head = replace(MISSING_HEAD, id="0123456789", context_id=context_id + "%b")
    batch = Batch(head, 4, 4 + len(events), "r1", events, None, False)
    writer = EventWriter(None, codec, b'"%b"')
    assert writer._get_frames(batch) == writer._get_frames(SnapshotBatch(batch.decode_events()))
