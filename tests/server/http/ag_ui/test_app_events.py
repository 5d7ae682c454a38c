"""Each framework's real events, through the real AG-UI client."""

import json

import pytest

from a2a_async import Agent
from a2a_async.testing import serve
from tests.integrations.frameworks import FRAMEWORKS, connect_model
from tests.integrations.model_server import Call, Thinking


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("framework_name", FRAMEWORKS)
async def test_a_framework_reasons_asks_for_approval_and_answers(thread, framework_name, durable):
    builds = []

    async def deploy(build: str):
        """Deploy a build."""
        builds.append(build)
        return "deployed"

    first_response = [Thinking("Hm, "), Thinking("deploy."), "One moment.", Call("c", "deploy", build="7")]
    async with connect_model(first_response, ["It is ", "live."]) as (_, openai_client):
        skill_body = FRAMEWORKS[framework_name].build_skill_body(openai_client, guarded_tools=[deploy])
        agent = Agent("Deployer")

        @agent.skill(durable=durable)
        async def ship_build(task):
            return await skill_body(task)

        async with serve(agent, ag_ui=True) as (_, url):
            paused = await thread.run_agent(url, "Ship it")
            assert ([item["toolCallId"] for item in paused.interrupts], builds) == (["c"], [])
            run = await thread.run_agent(url, resume=paused.build_resume({"approved": True}))
    [(call_id, tool_name, arguments)] = run.get_tool_calls()
    assert (call_id, tool_name, json.loads(arguments), builds) == ("c", "deploy", {"build": "7"}, ["7"])
    assert [text.strip() for text in run.get_contents()] == ["One moment.", "Allow deploy?", "It is live."]
    assert run.get_contents("reasoning") == ["Hm, deploy."]
    assert [json.loads(content)["state"] for content in run.get_contents("tool")] == ["success"]
