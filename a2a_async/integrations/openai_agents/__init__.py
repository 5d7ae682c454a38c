"""An OpenAI Agents SDK agent in a skill, and a remote A2A agent as its tool. See docs/frameworks.md."""

from a2a_async.errors import require_extra

with require_extra("openai-agents"):
    from a2a_async.integrations.openai_agents.events import OpenAIAgentsAdapter
    from a2a_async.integrations.openai_agents.skill import run_agent
    from a2a_async.integrations.openai_agents.tool import create_tool

__all__ = ["OpenAIAgentsAdapter", "create_tool", "run_agent"]
