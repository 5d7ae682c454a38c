"""A LangGraph graph in a skill, and a remote A2A agent as a LangChain tool. See docs/frameworks.md."""

from a2a_async.errors import require_extra

with require_extra("langgraph"):
    from a2a_async.integrations.langgraph.events import CustomPart, LangGraphAdapter, NodeResult
    from a2a_async.integrations.langgraph.skill import run_graph
    from a2a_async.integrations.langgraph.tool import create_tool

__all__ = ["CustomPart", "LangGraphAdapter", "NodeResult", "create_tool", "run_graph"]
