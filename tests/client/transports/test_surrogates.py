"""Surrogate pairs that a server splits across JSON strings."""

import json

import pytest

from a2a_async.client.transports.surrogates import SurrogateJoiner
from tests.agents import collect_events, summarize_events
from tests.client.peers import DISCONNECT, build_chunk, build_status_update, build_task, serve_a2a_peer


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["a\ud83d", "\ude00b"], ["a", "😀b"]),
        (["\ud83d", "\ude00\ud83d", "\ude01"], ["", "😀", "😁"]),
        (["😀", r"\ud83d", "\\"], ["😀", r"\ud83d", "\\"]),
        (["\ude00a", "b\ud83dc", "d\ude00"], ["\ufffda", "b\ufffdc", "d\ufffd"]),
    ],
    ids=["split", "consecutive", "valid", "unpaired"],
)
def test_repair_json(texts, expected):
    joiner = SurrogateJoiner()
    assert [json.loads(joiner.repair_json(json.dumps(text).encode())) for text in texts] == expected


async def test_interleaved_artifacts_keep_their_own_surrogates():
    chunks = [
        build_chunk(text, artifactId=artifact_id)
        for artifact_id, text in (("a", "\ud83d"), ("b", "\ud83c"), ("a", "\ude00"), ("b", "\udf89"))
    ]
    async with serve_a2a_peer(SendStreamingMessage=[[*chunks, build_status_update("completed")]]) as (client, url, _):
        assert [artifact.text for artifact in (await client.run_task(url, "go")).artifacts] == ["😀", "🎉"]


@pytest.mark.usefixtures("stall_free_clock")
async def test_fetched_task_with_split_pair_continues_the_stream():
    stored = build_task(
        "completed", artifacts=[{"artifactId": "a", "parts": [{"text": "x\ud83d"}, {"text": "\ude00"}]}]
    )
    script = [build_task("working"), build_chunk("x\ud83d"), DISCONNECT]
    async with serve_a2a_peer(SendStreamingMessage=[script], GetTask=[stored]) as (client, url, _):
        events = await collect_events(client.stream_message(url, "go"))
    assert summarize_events(events)[1:-1] == [("text", "x"), ("text", "😀")]
