"""Serve a LangGraph graph that streams a draft and then asks for approval. It needs no API key."""

import asyncio
from itertools import cycle

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from a2a_async import Agent, TaskContext
from a2a_async.integrations.langgraph import run_graph
from a2a_async.testing import serve

model = GenericFakeChatModel(messages=cycle(["Build 7 fixes the login page."]))  # Use any chat model here.


async def write_draft(state: MessagesState):
    return {"messages": await model.ainvoke(state["messages"])}


async def publish_draft(state: MessagesState):
    approved = interrupt("Publish this note?", response_schema=bool)
    return {"messages": AIMessage("Published." if approved else "Discarded.")}


graph = StateGraph(MessagesState).add_sequence([write_draft, publish_draft]).add_edge(START, "write_draft").compile()
agent = Agent("Editor", "Writes release notes")


@agent.skill(durable=True)
async def write_release_note(task: TaskContext):
    """Write a release note, and publish it once approved."""
    return await run_graph(task, graph)


async def main() -> None:
    async with serve(agent) as (client, url):
        task = await client.run_task(url, "Announce build 7")
        print(f"{task.state}: {task.status.text}")
        task = await client.run_task(url, "yes", task_id=task.id)
        print(f"{task.state}: {task.text}")


if __name__ == "__main__":
    asyncio.run(main())
