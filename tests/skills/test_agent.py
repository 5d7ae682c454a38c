"""Registering skills, and selecting one for a message."""

import pytest

from a2a_async import A2AServer, Agent, ContentTypeNotSupportedError, Limits, Part
from a2a_async.testing import serve
from tests.agents import ScriptedAgent


async def test_route_chooses_the_skill():
    async def route_message(message):
        return "greet" if message.text.istitle() else None

    async with serve(ScriptedAgent(route=route_message)) as (client, url):
        assert [(await client.run_task(url, text)).text for text in ("Ada", "ada")] == ["Hello, Ada", "ada"]


async def test_input_modes_are_enforced():
    async with serve(ScriptedAgent(input_modes=["text/plain", "image/*"])) as (client, url):
        await client.run_task(url, ["a", Part(raw=b"x", media_type="Image/PNG; v=1")])
        for content in ({"a": 1}, b"x", Part("x", media_type="text/html")):
            with pytest.raises(ContentTypeNotSupportedError, match="image/"):
                await client.run_task(url, content)


async def test_configuration_errors_name_their_cause(scripted_agent):
    with pytest.raises(TypeError, match="async def"):
        scripted_agent.skill(lambda task: None)
    with pytest.raises(ValueError, match="already has"):
        scripted_agent.skill(scripted_agent.echo_parts, id="echo")
    with pytest.raises(ValueError, match="max_running_tasks"):
        Limits(max_running_tasks=0)
    with pytest.raises(ValueError, match="protocols"):
        A2AServer(scripted_agent, protocols=["soap"])
    with pytest.raises(ValueError, match="no skill"):
        async with serve(Agent("Idle")):
            pass


@pytest.mark.parametrize(
    ("options", "error_type"),
    [
        ({"direct": True, "durable": True}, ValueError),
        ({"direct": True, "steerable": True}, ValueError),
        ({"scope": "a"}, TypeError),
    ],
)
def test_invalid_options_are_rejected_at_registration(options, error_type):
    async def skill(task): ...

    with pytest.raises(error_type, match=list(options)[-1]):
        Agent("Invalid").skill(skill, **options)
