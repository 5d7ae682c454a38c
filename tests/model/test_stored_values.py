from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_async import EncodingError, Message, Part
from a2a_async.model.stored_values import decode_mapping, encode_mapping

KEYS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.sampled_from(["$", "v", "é"]),
    st.binary(max_size=4),
    st.dates(),
    st.times(),
    st.datetimes(timezones=st.sampled_from([None, UTC])),
    st.timedeltas(),
    st.uuids(),
    st.decimals(allow_nan=False),
)
VALUES = st.recursive(
    KEYS | st.sets(KEYS, max_size=2) | st.frozensets(KEYS, max_size=2),
    lambda items: st.lists(items, max_size=3) | st.tuples(items, items) | st.dictionaries(KEYS, items, max_size=3),
    max_leaves=6,
)


def round_trip(mapping):
    return decode_mapping(encode_mapping(mapping, "task.saved"))


@settings(max_examples=200)
@given(KEYS, VALUES)
def test_values_come_back_equal_and_with_their_type(key, value):
    restored = round_trip({key: value})
    assert restored == {key: value}
    assert type(restored[key]) is type(value)


def test_zones_models_and_subclasses_come_back_equal():
    repeated_hour = datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1)
    mapping = {"time": repeated_hour, "message": Message([Part(raw=b"\xff")]), "counts": Counter("aab")}
    restored = round_trip(mapping)
    assert restored == mapping
    assert repr(restored["time"]) == repr(repeated_hour)


@dataclass
class Order:
    id: int


def build_cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "cause"), [([Order(1)], "Order"), (build_cycle(), "itself"), ("\ud800", "surrogate")]
)
def test_a_value_that_would_not_come_back_names_its_key(value, cause):
    with pytest.raises(EncodingError, match=rf"task\.saved\['order'\].*{cause}"):
        round_trip({"fine": 1, "order": value})
