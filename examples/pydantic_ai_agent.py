"""Serve a Pydantic AI agent that has an approval and a structured output. It needs no API key."""

import asyncio

import pydantic_ai
from pydantic import BaseModel
from pydantic_ai.models.test import TestModel

from a2a_async import Agent, TaskContext
from a2a_async.integrations.pydantic_ai import run_agent
from a2a_async.testing import serve


class Deployment(BaseModel):
    build: int
    is_live: bool


model = TestModel(custom_output_args={"build": 7, "is_live": True})  # Use any model here, such as "openai:gpt-5".
deployer = pydantic_ai.Agent(model, output_type=Deployment, instructions="You ship builds.")


@deployer.tool_plain(requires_approval=True)
async def deploy_latest_build() -> str:
    """Deploy the latest build."""
    return "Build 7 is live"


agent = Agent("Deployer", "Ships builds")


@agent.skill(durable=True)
async def ship_build(task: TaskContext):
    """Deploy a build, once approved."""
    return await run_agent(task, deployer)


async def main() -> None:
    async with serve(agent) as (client, url):
        task = await client.run_task(url, "Ship the latest build")
        print(f"{task.state}: {task.status.text}")
        task = await client.run_task(url, "yes", task_id=task.id)
        print(f"{task.state}: {task.parse_data(Deployment)!r}")


if __name__ == "__main__":
    asyncio.run(main())
