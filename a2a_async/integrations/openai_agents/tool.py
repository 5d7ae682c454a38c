"""A remote A2A agent as a tool of the OpenAI Agents SDK."""

from typing import Any, Unpack

from agents import FunctionTool
from agents.tool_context import ToolContext

from a2a_async import jsontext
from a2a_async.integrations.core.remote_tool import RemoteToolError, ToolOptions, discover_tool
from a2a_async.integrations.openai_agents.events import set_call_state


async def create_tool(url: str, **options: Unpack[ToolOptions]) -> FunctionTool:
    """Return a tool that runs a task on the A2A agent at `url`. For a task that fails, its output is the error.

    Args:
        url: The agent's URL.
        options: `client`, `skill`, `name` and `description`, as docs/frameworks.md describes them.

    Raises:
        A2AError: If the agent's card cannot be fetched.
        ValueError: If the agent has no skill with the id `skill`.
    """
    tool = await discover_tool(url, **options)

    async def call_agent(context: ToolContext[Any], arguments: str) -> str:
        try:
            return await tool.call_agent(jsontext.decode(arguments))
        except (RemoteToolError, ValueError) as error:
            set_call_state(context.tool_call_id, "error")
            return f"Error: {error}"

    return FunctionTool(tool.name, tool.description, tool.parameters_schema, call_agent, strict_json_schema=False)
