"""The settings and statistics of A2AServer."""

import pytest

from a2a_async import A2AServer
from tests.agents import ScriptedAgent, build_limits, collect_events, wait_until


async def test_stats_count_each_outcome_separately(serve, scripted_agent, caplog):
    server = A2AServer(scripted_agent, limits=build_limits())
    async with serve(server) as (client, url):
        for text, skill in (("hi", "echo"), ("hi", "echo"), ("raise", "end"), ("reject", "end")):
            await collect_events(client.stream_message(url, text, skill=skill))
        await client.cancel_task(url, await client.run_task(url, "a", skill="ask"))
        await anext(stream := client.stream_message(url, "go", skill="driven"))
        await wait_until(lambda: server.stats().open_streams == 1)
        assert vars(server.stats()) == {
            "running_tasks": 1, "open_streams": 1, "completed": 2, "failed": 1, "canceled": 1, "rejected": 1,
            "disconnected": 0, "stalled": 0,
        }  # fmt: skip
        await stream.aclose()
    assert "hunter2" in caplog.text


def test_settings_of_the_wrong_type_are_rejected_at_construction(scripted_agent, tmp_path):
    with pytest.raises(TypeError, match=r"Expected `str`, got `float` - at `\$.version`"):
        A2AServer(ScriptedAgent(version=1.0))
    with pytest.raises(ValueError, match="sqlite:///"):
        A2AServer(scripted_agent, store=tmp_path / "tasks.db")
