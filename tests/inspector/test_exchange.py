"""The division of a recorded response into frames."""

import pytest
from yarl import URL

from a2a_async.inspector import ConnectionSettings
from a2a_async.inspector.exchange import Exchange


def create_exchange(is_stream):
    url = "http://127.0.0.1"
    return Exchange(0, ConnectionSettings(url=url), "GET", URL(url), [], is_stream=is_stream)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("chunk_size", [1, 3, 1000])
def test_frames_do_not_depend_on_when_the_page_polls(newline, chunk_size):
    frames = [f"id: 1{newline}data: é", ": heartbeat", "data: 2", "data: incomplete"]
    body = (newline * 2).join(frames).encode()
    exchange = create_exchange(is_stream=True)
    for offset in range(0, len(body), chunk_size):
        exchange.response_body += body[offset : offset + chunk_size]
        detail = exchange.to_detail_json(0, 10)
    assert (detail["frames"], detail["frameCount"]) == (frames, 4)
    exchange.response_body += newline.encode() * 2
    detail = exchange.to_detail_json(1, 2)
    assert (detail["frames"], detail["frameCount"]) == (frames[1:3], 4)


def test_a_response_that_is_not_a_stream_is_one_frame():
    exchange = create_exchange(is_stream=False)
    assert exchange.to_detail_json(0, 10)["frames"] == []
    exchange.response_body += b"a\n\nb\n"
    assert exchange.to_detail_json(0, 10)["frames"] == ["a\n\nb\n"]
