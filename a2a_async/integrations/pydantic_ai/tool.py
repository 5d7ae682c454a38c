"""A remote A2A agent as a Pydantic AI tool."""

from typing import Any, Unpack

from pydantic_ai import Tool
from pydantic_ai.exceptions import ToolFailed

from a2a_async.integrations.core.remote_tool import RemoteToolError, ToolOptions, discover_tool


async def create_tool(url: str, **options: Unpack[ToolOptions]) -> Tool[Any]:
    """Return a tool that runs a task on the A2A agent at `url`. A task that fails is a failed tool call.

    Args:
        url: The agent's URL.
        options: `client`, `skill`, `name` and `description`, as docs/frameworks.md describes them.

    Raises:
        A2AError: If the agent's card cannot be fetched.
        ValueError: If the agent has no skill with the id `skill`.
    """
    tool = await discover_tool(url, **options)

    async def call_agent(**arguments: Any) -> str:
        try:
            return await tool.call_agent(arguments)
        except RemoteToolError as error:
            raise ToolFailed(str(error)) from error

    return Tool.from_schema(call_agent, tool.name, tool.description, tool.parameters_schema, strict=False)
