"""Resume tokens that release 0.1.0 issued (format 1) must work in every later release. Never edit them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from a2a_async import A2AClient, Agent, BearerAuth
from a2a_async.testing import serve
from tests.agents import collect_events, render_text, summarize_events
from tests.client.peers import build_task, serve_a2a_peer

FORMAT_1_DATABASE = Path(__file__).parents[2] / "stores" / "formats" / "1.sql"
STORED_TASK_ID = "381150a36eb8fba0df1aba7ca9b29aab"

# Issued after the chunk "30 " of STORED_TASK_ID, whose last chunk is "33 ".
EVENT_ID_TOKEN = (
    "WzEsIjM4MTE1MGEzNmViOGZiYTBkZjFhYmE3Y2E5YjI5YWFiIiwiZGM5Y2Q1NGIxZjRiYjZiYjE4ZjYyZmM5ZTkwYjY1OTIiLCJUQVNLX1NUQVRF"
    "X1dPUktJTkciLDEzMDE5NDE2MzYsIjM4MTE1MGEzLjMzIix0cnVlLGZhbHNlLHsiYXJ0aWZhY3QtMyI6WzgzLDM5Njc1MzA5NTNdfV0="
)
# Issued after a working task with the status text "busy" and the artifacts of `build_artifacts("one twö ")`.
SNAPSHOT_TOKEN = (
    "WzEsInQiLCJjIiwiVEFTS19TVEFURV9XT1JLSU5HIiwzNjUwNjQ3OTYwLG51bGwsdHJ1ZSxmYWxzZSx7ImEiOls5LDI2NTQwOTc4OTFdLCJiIjpb"
    "NDcsMTM4NTg5MjI5NV0sInVubmFtZWQtMSI6WzksMzI1ODA1MjAxNF19XQ=="
)
# Issued after the chunk "n" of a follow-up turn, on a task whose earlier turn wrote "old ".
FOLLOW_UP_TOKEN = (
    "WzEsInQiLCJjIiwiVEFTS19TVEFURV9XT1JLSU5HIiwxMzAxOTQxNjM2LG51bGwsdHJ1ZSx0cnVlLHsiYSI6WzUsMzcwNTY4OTE0N119XQ=="
)


def build_artifacts(text):
    mixed_parts = [{"data": {"z": 1, "a": [2]}}, {"raw": "AAE="}, {"url": "https://files.invalid/x"}]
    return [
        {"artifactId": "a", "parts": [{"text": text}]},
        {"artifactId": "b", "parts": mixed_parts},
        {"parts": [{"text": "anonymous"}]},
    ]


async def test_format_1_token_resumes_task_in_format_1_database(tmp_path, protocol):
    with closing(sqlite3.connect(tmp_path / "tasks.db")) as database:
        database.executescript(FORMAT_1_DATABASE.read_text("utf-8"))
    agent = Agent("Worker")

    @agent.skill
    async def count(task):
        pytest.fail("A completed task must not run again")

    settings = {"store": f"sqlite:///{tmp_path}/tasks.db", "auth": BearerAuth({"token": "ada"})}
    async with serve(agent, **settings) as (_, url), A2AClient(auth_token="token", protocol=protocol) as client:
        stream = client.stream_task(url, STORED_TASK_ID, resume_token=EVENT_ID_TOKEN)
        events = await collect_events(stream)
    assert [event.text for event in events] == ["31 ", "32 ", "33 ", "", ""]
    assert stream.task.text == "".join(f"{number} " for number in range(34))


async def test_format_1_token_resumes_from_snapshot():
    snapshots = [
        build_task("working", message_text="busy", artifacts=build_artifacts("one twö ")),
        build_task("completed", artifacts=build_artifacts("one twö three")),
    ]
    async with serve_a2a_peer(streaming=False, GetTask=snapshots) as (client, url, _):
        events = await collect_events(client.stream_task(url, "t", resume_token=SNAPSHOT_TOKEN))
    assert summarize_events(events) == [("text", "three"), ("completed", "")]


async def test_format_1_token_resumes_follow_up_turn():
    async with serve_a2a_peer(GetTask=[build_task("completed", "old new")]) as (client, url, _):
        stream = client.stream_task(url, "t", resume_token=FOLLOW_UP_TOKEN)
        assert render_text(await collect_events(stream)) == "ew"
    assert stream.task.text == "old new"
