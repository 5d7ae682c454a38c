"""Wraps a framework's own agent or graph in an Agent, for `a2a-async serve`."""

import sys
from importlib import import_module
from typing import Any, NamedTuple

from a2a_async.skills.agent import Agent
from a2a_async.skills.context import TaskContext


class _Framework(NamedTuple):
    module_name: str
    class_name: str
    integration_name: str
    function_name: str


_FRAMEWORKS = (
    _Framework("langgraph.pregel", "Pregel", "langgraph", "run_graph"),
    _Framework("pydantic_ai.agent", "AbstractAgent", "pydantic_ai", "run_agent"),
    _Framework("agents", "Agent", "openai_agents", "run_agent"),
    _Framework("agentscope.agent", "Agent", "agentscope", "run_agent"),
)


def is_framework_agent(value: object) -> bool:
    """Return whether `wrap_framework_agent` accepts `value`. No framework is imported."""
    return _find_framework(value) is not None


def wrap_framework_agent(value: Any) -> Agent:
    """Return an Agent whose only skill runs `value`, a compiled graph or an agent of a supported framework.

    Raises:
        TypeError: If `value` is neither.
    """
    framework = _find_framework(value)
    if framework is None:
        raise TypeError(f"A {type(value).__name__} is not a compiled graph or an agent of a supported framework")
    run_framework = getattr(import_module(f"{__package__}.{framework.integration_name}"), framework.function_name)
    name = value.name or "Agent"
    # The system prompt is private, so it is never used as the description.
    description = getattr(value, "description", None) or getattr(value, "handoff_description", None)
    agent = Agent(name, description if isinstance(description, str) else f"Chat with {name}")

    @agent.skill(description=agent.description)
    async def chat(task: TaskContext) -> object:
        return await run_framework(task, value)

    return agent


def _find_framework(value: object) -> _Framework | None:
    for framework in _FRAMEWORKS:
        agent_class = getattr(sys.modules.get(framework.module_name), framework.class_name, None)
        # `agents` is also a common name for a user's own module.
        if isinstance(value, agent_class or ()) and (framework.module_name != "agents" or hasattr(value, "handoffs")):
            return framework
    return None
