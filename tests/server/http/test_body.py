"""The limits that bound a request's memory."""

import gzip
import json
import zlib

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from a2a_async import HTTPStatusError, Limits
from a2a_async.server.http.body import check_json_structure
from tests.agents import build_limits
from tests.server.http.clients import post_body

STRINGS = st.text('",[]{}\\:a', max_size=6)
JSON_VALUES = st.recursive(
    st.none() | st.integers() | STRINGS,
    lambda values: st.lists(values, min_size=1) | st.dictionaries(STRINGS, values, min_size=1),
    max_leaves=20,
)


def count_nested_values(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return sum(1 + count_nested_values(child) for child in children)


@seed(1)
@settings(max_examples=200)
@given(JSON_VALUES)
def test_the_value_count_ignores_the_content_of_strings(value):
    document = [None, value]
    body = json.dumps(document).encode()
    value_count = count_nested_values(document)
    check_json_structure(body, Limits(max_request_values=value_count))
    with pytest.raises(HTTPStatusError, match="max_request_values"):
        check_json_structure(body, Limits(max_request_values=value_count - 1))


@pytest.mark.parametrize("path", ["/", "/rest/message:send", "/tasks"])
async def test_a_request_of_many_small_values_is_rejected_by_default(serve, scripted_agent, path):
    async with serve(scripted_agent) as (_, url):
        status, reply = await post_body(url + path, b'{"input":[' + b"{}," * 300_000 + b"{}]}")
    assert (status, "max_request_values (250000)" in reply["error"]["message"]) == (413, True)


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
async def test_a_compressed_body_is_limited_by_its_decoded_size(serve, scripted_agent, encoding, compress):
    headers = {"Content-Encoding": encoding}
    async with serve(scripted_agent, limits=build_limits(max_request_size=600_000)) as (_, url):
        for size, expected_status in ((500_000, 200), (10_000_000, 413)):
            body = compress(json.dumps({"input": "x" * size}).encode())
            assert (await post_body(f"{url}/tasks", body, **headers))[0] == expected_status


async def test_a_chunked_body_is_limited(serve, scripted_agent):
    async def generate_chunks():
        for _ in range(100):
            yield b" " * 1000

    async with serve(scripted_agent, limits=build_limits(max_request_size=5000)) as (_, url):
        assert (await post_body(f"{url}/tasks", generate_chunks()))[0] == 413
