"""A Pydantic AI agent in a skill, and a remote A2A agent as a Pydantic AI tool. See docs/frameworks.md."""

from a2a_async.errors import require_extra

with require_extra("pydantic-ai"):
    from a2a_async.integrations.pydantic_ai.durability import A2ADurability
    from a2a_async.integrations.pydantic_ai.events import PydanticAIAdapter
    from a2a_async.integrations.pydantic_ai.skill import run_agent
    from a2a_async.integrations.pydantic_ai.tool import create_tool

__all__ = ["A2ADurability", "PydanticAIAdapter", "create_tool", "run_agent"]
