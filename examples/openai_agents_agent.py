"""Serve an OpenAI Agents SDK agent that calls another A2A agent as a tool. It needs no API key."""

import asyncio

import agents
from agents.testing import ScriptedModel, assistant_message, function_call

from a2a_async import Agent, Event, TaskContext
from a2a_async.integrations.openai_agents import create_tool, run_agent
from a2a_async.testing import serve

agents.set_tracing_disabled(True)  # Tracing needs an API key.

forecaster = Agent("Forecaster", "Knows the weather")


@forecaster.skill
async def get_forecast(task: TaskContext):
    """Return the forecast for a city."""
    return f"Snow in {task.message.text}"


async def create_travel_agent(forecaster_url: str) -> Agent:
    call = function_call("forecaster", {"message": "Oslo"}, call_id="call-1")
    model = ScriptedModel([[call], [assistant_message("Pack warm boots.")]])  # Use any model here, such as "gpt-5".
    planner = agents.Agent("Planner", model=model, tools=[await create_tool(forecaster_url)])
    agent = Agent("Planner", "Plans trips")

    @agent.skill(durable=True)
    async def plan_trip(task: TaskContext):
        """Advise on a trip."""
        return await run_agent(task, planner)

    return agent


async def main() -> None:
    async with serve(forecaster) as remote, serve(await create_travel_agent(remote.url)) as (client, url):
        stream = client.stream_message(url, "What should I pack for Oslo?")
        async for event in stream:
            if isinstance(event, Event):
                print(event.event, event.text)
        print(f"{stream.task.state}: {stream.task.text}")


if __name__ == "__main__":
    asyncio.run(main())
