"""A server with one durable skill per framework and scenario. As a program, it is the process that a test kills."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from aiohttp import web
from openai import AsyncOpenAI

from a2a_async import A2AServer, Agent, Limits
from a2a_async.testing import serve_app
from tests.integrations.frameworks import FRAMEWORKS


def create_tools(log_path, hangs):
    def log_call(name):
        with log_path.open("a") as log:
            print(name, file=log)

    async def build():
        """Build the code."""
        log_call("build")
        return "built"

    async def deploy():
        """Deploy the build."""
        log_call("deploy")
        if hangs:
            await asyncio.Future()
        return "deployed"

    return [build, deploy]


async def run_skill_body(skill_body, task):
    return await skill_body(task)


@asynccontextmanager
async def serve_replica(directory, port, model_urls, *, hangs=False):
    """`model_urls` has a model's URL for each skill id, which is "framework-scenario"."""
    agent = Agent("Friday", "Ships builds")

    @agent.skill
    async def ping(task):
        """Complete at once."""

    async with AsyncExitStack() as stack:
        openai_client = await stack.enter_async_context(AsyncOpenAI(api_key="unused", max_retries=0))
        for skill_id, model_url in model_urls.items():
            framework = FRAMEWORKS[skill_id.partition("-")[0]]
            tools = create_tools(Path(directory, f"{skill_id}.log"), hangs)
            skill_body = framework.build_skill_body(openai_client.with_options(base_url=model_url), tools=tools)
            agent.skill(partial(run_skill_body, skill_body), id=skill_id, description=skill_id, durable=True)
        server = A2AServer(agent, store=f"sqlite:///{directory}/tasks.db", limits=Limits(lease=3, shutdown_grace=0))
        yield await stack.enter_async_context(serve_app(server.mount(web.Application()), port=port))


async def main():
    async with serve_replica(*json.loads(sys.argv[1]), hangs=True) as url:
        print(url, flush=True)
        await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(main())
