"""Builds the same agent in each framework, with its real OpenAI client."""

import json
from contextlib import asynccontextmanager
from typing import NamedTuple

import agents
import agentscope.agent
import pydantic_ai
from agentscope.credential import OpenAICredential
from agentscope.model import OpenAIChatModel
from agentscope.permission import PermissionBehavior, PermissionDecision
from agentscope.tool import FunctionTool, TaskCreate, TaskUpdate, Toolkit
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel as PydanticAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from a2a_async import A2AClient, Agent, Event
from a2a_async.integrations import agentscope as agentscope_integration
from a2a_async.integrations import langgraph, openai_agents
from a2a_async.integrations import pydantic_ai as pydantic_ai_integration
from a2a_async.testing import serve
from tests.integrations.model_server import Call, serve_model

SYSTEM_PROMPT = "You ship builds."

agents.set_tracing_disabled(True)


class Framework:
    """`tools` run freely, `guarded_tools` need approval, and `native_tools` come from `create_tool`."""

    def build_skill_body(self, openai_client, **settings):
        agent = self.build_agent(openai_client, **settings)
        return lambda task, **options: self.run_agent(task, agent, **options)


class ReasoningChatOpenAI(ChatOpenAI):
    """Keeps `reasoning_content`, as LangChain's provider-specific subclasses do."""

    def _convert_chunk_to_generation_chunk(self, chunk, *args):
        generation = super()._convert_chunk_to_generation_chunk(chunk, *args)
        if chunk["choices"] and (reasoning := chunk["choices"][0]["delta"].get("reasoning_content")):
            generation.message.additional_kwargs["reasoning_content"] = reasoning
        return generation


class LangGraph(Framework):
    integration = langgraph
    adapter_class = langgraph.LangGraphAdapter
    run_agent = staticmethod(langgraph.run_graph)

    def build_model(self, openai_client):
        clients = {"root_async_client": openai_client, "async_client": openai_client.chat.completions}
        return ReasoningChatOpenAI(model="scripted", api_key="unused", base_url=str(openai_client.base_url), **clients)

    def build_agent(self, openai_client, tools=(), guarded_tools=(), native_tools=(), output_type=None):
        approvals = HumanInTheLoopMiddleware({tool.__name__: True for tool in guarded_tools}) if guarded_tools else None
        return create_agent(
            self.build_model(openai_client),
            [*tools, *guarded_tools, *native_tools],
            system_prompt=SYSTEM_PROMPT,
            middleware=[approvals] if approvals else [],
            response_format=output_type and ToolStrategy(output_type),
            name="Friday",
        )

    def build_output_step(self, output):
        return Call("output", type(output).__name__, **output.model_dump())


class PydanticAI(Framework):
    integration = pydantic_ai_integration
    adapter_class = pydantic_ai_integration.PydanticAIAdapter
    run_agent = staticmethod(pydantic_ai_integration.run_agent)

    def build_agent(self, openai_client, tools=(), guarded_tools=(), native_tools=(), output_type=None):
        return pydantic_ai.Agent(
            PydanticAIChatModel("scripted", provider=OpenAIProvider(openai_client=openai_client)),
            name="Friday",
            system_prompt=SYSTEM_PROMPT,
            tools=[*tools, *(pydantic_ai.Tool(tool, requires_approval=True) for tool in guarded_tools), *native_tools],
            output_type=output_type or str,
        )

    def build_output_step(self, output):
        return Call("output", "final_result", **output.model_dump())


class OpenAIAgents(Framework):
    integration = openai_agents
    adapter_class = openai_agents.OpenAIAgentsAdapter
    run_agent = staticmethod(openai_agents.run_agent)

    def build_agent(self, openai_client, tools=(), guarded_tools=(), native_tools=(), output_type=None):
        function_tools = [
            agents.function_tool(tool, needs_approval=tool in guarded_tools) for tool in (*tools, *guarded_tools)
        ]
        return agents.Agent(
            "Friday",
            instructions=SYSTEM_PROMPT,
            model=agents.OpenAIChatCompletionsModel("scripted", openai_client),
            tools=[*function_tools, *native_tools],
            output_type=output_type,
        )

    def build_output_step(self, output):
        return json.dumps(output.model_dump())


class AgentScope(Framework):
    integration = agentscope_integration
    adapter_class = agentscope_integration.AgentScopeAdapter
    run_agent = staticmethod(agentscope_integration.run_agent)

    def build_skill_body(self, openai_client, output_type=None, **settings):
        agent = self.build_agent(openai_client, **settings)
        return lambda task, **options: self.run_agent(task, agent, structured_schema=output_type, **options)

    def build_agent(self, openai_client, tools=(), guarded_tools=()):
        credential = OpenAICredential(api_key="unused", base_url=str(openai_client.base_url))
        model = OpenAIChatModel(credential, "scripted", max_retries=0)
        model.client = openai_client
        allowed = PermissionDecision(PermissionBehavior.ALLOW, "allowed")
        free_tools = [FunctionTool(tool, permission=allowed) for tool in tools]
        toolkit = Toolkit([*free_tools, *map(FunctionTool, guarded_tools), TaskCreate(), TaskUpdate()])
        injection = agentscope.agent.InjectionConfig(inject_runtime_state=False)
        return agentscope.agent.Agent("Friday", SYSTEM_PROMPT, model, toolkit, injection_config=injection)

    def build_output_step(self, output):
        return Call("output", "GenerateStructuredOutput", **output.model_dump())


FRAMEWORKS = {
    "langgraph": LangGraph(),
    "pydantic_ai": PydanticAI(),
    "openai_agents": OpenAIAgents(),
    "agentscope": AgentScope(),
}


class Deployment(NamedTuple):
    client: A2AClient
    url: str

    async def run_task(self, content, **options):
        return await self.client.run_task(self.url, content, **options)

    async def stream_events(self, content, **options):
        """Return the task at the end of a turn, and the turn's application events as (name, data)."""
        stream = self.client.stream_message(self.url, content, **options)
        events = [(event.event, event.data) async for event in stream if isinstance(event, Event)]
        return stream.task, events


def create_a2a_agent(skill_body, *, durable=False, **run_options):
    agent = Agent("Friday", "Ships builds")

    @agent.skill(durable=durable)
    async def chat(task):
        """Chat."""
        return await skill_body(task, **run_options)

    return agent


@asynccontextmanager
async def serve_skill_body(skill_body, *, server_options=None, **options):
    async with serve(create_a2a_agent(skill_body, **options), **server_options or {}) as served:
        yield Deployment(*served)


@asynccontextmanager
async def connect_model(*script):
    """Serve a scripted model, and yield it with an OpenAI client."""
    async with (
        serve_model(*script) as model,
        AsyncOpenAI(base_url=model.url, api_key="unused", max_retries=0) as client,
    ):
        yield model, client
