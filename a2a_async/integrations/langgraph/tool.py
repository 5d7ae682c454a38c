"""A remote A2A agent as a LangChain tool."""

from typing import Any, Unpack

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException

from a2a_async import jsontext
from a2a_async.integrations.core.remote_tool import RemoteToolError, ToolOptions, discover_tool


async def create_tool(url: str, **options: Unpack[ToolOptions]) -> BaseTool:
    """Return an async tool that runs a task on the A2A agent at `url`. A task that fails gives an error ToolMessage.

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
            return await tool.call_agent(arguments, _build_call_key(tool.url, arguments))
        except RemoteToolError as error:
            raise ToolException(str(error)) from error

    return StructuredTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.parameters_schema,
        coroutine=call_agent,
        handle_tool_error=True,
    )


def _build_call_key(url: str, arguments: object) -> str:
    """Identify the call by its position in the graph's run. The node's own task id may change in a recovery."""
    metadata = ensure_config().get("metadata", {})
    parent_namespace = metadata.get("langgraph_checkpoint_ns", "").rpartition("|")[0]
    position = [parent_namespace, metadata.get("langgraph_step"), metadata.get("langgraph_path")]
    return jsontext.encode([position, url, arguments]).decode()
