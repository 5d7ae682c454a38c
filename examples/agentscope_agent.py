"""Serve an AgentScope agent that remembers its conversation. It needs no API key."""

import asyncio

import agentscope.agent
from agentscope.credential import CredentialBase
from agentscope.formatter import OpenAIChatFormatter
from agentscope.message import TextBlock
from agentscope.model import ChatModelBase, ChatResponse

from a2a_async import Agent, TaskContext
from a2a_async.integrations.agentscope import run_agent
from a2a_async.testing import serve


class ListingModel(ChatModelBase):
    """Lists the user's messages in its prompt. Use any of AgentScope's models instead."""

    formatter = OpenAIChatFormatter()

    async def _call_api(self, model_name, messages, **options):
        items = [message.get_text_content() for message in messages if message.role == "user"]
        return ChatResponse([TextBlock(text=f"Your list: {', '.join(items)}")], is_last=True)


model = ListingModel(CredentialBase(), "listing", ListingModel.Parameters())
assistant = agentscope.agent.Agent("Friday", "You keep a shopping list.", model)
agent = Agent("Friday", "Keeps a shopping list")


@agent.skill
async def add_item(task: TaskContext):
    """Add an item to the list."""
    return await run_agent(task, assistant)


async def main() -> None:
    async with serve(agent) as (client, url):
        task = await client.run_task(url, "apples")
        print(task.text)
        task = await client.run_task(url, "bread", context_id=task.context_id)
        print(task.text)


if __name__ == "__main__":
    asyncio.run(main())
