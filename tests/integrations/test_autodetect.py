"""`a2a-async serve module:object` with a framework's own object."""

import sys
from types import ModuleType

import pytest

from a2a_async.cli.serving.loader import load_server
from a2a_async.cli.serving.options import ServeOptions
from a2a_async.integrations.autodetect import is_framework_agent
from a2a_async.testing import serve
from tests.integrations.frameworks import FRAMEWORKS, SYSTEM_PROMPT, connect_model


@pytest.mark.parametrize("framework", FRAMEWORKS.values(), ids=FRAMEWORKS)
async def test_a_graph_or_agent_is_served_with_no_wrapper(framework, monkeypatch):
    module = ModuleType("user_module")
    monkeypatch.setitem(sys.modules, "user_module", module)
    monkeypatch.setattr(sys, "path", list(sys.path))
    async with connect_model(["Hello."]) as (_, openai_client):
        module.friday = framework.build_agent(openai_client)
        server, _ = load_server(ServeOptions("user_module:friday", store="memory"))
        async with serve(server) as (client, url):
            card = await client.discover(url)
            task = await client.run_task(url, "Hi")
    assert (card.name, task.text) == ("Friday", "Hello.")
    assert SYSTEM_PROMPT not in repr(card)


def test_a_users_own_agents_module_is_not_mistaken_for_the_sdk(monkeypatch):
    module = ModuleType("agents")
    module.Agent = type("Agent", (), {})
    monkeypatch.setitem(sys.modules, "agents", module)
    assert not is_framework_agent(module.Agent())
