"""Durable runs of every framework under simulated crashes and deploys. test_crash_recovery.py has a real kill."""

import asyncio

import pytest

from a2a_async import Agent, Event
from a2a_async.testing import check_durability, serve
from tests.integrations.frameworks import FRAMEWORKS, connect_model, create_a2a_agent, serve_skill_body
from tests.integrations.model_server import Call, Hang, Thinking


@pytest.mark.parametrize("framework", FRAMEWORKS.values(), ids=FRAMEWORKS)
async def test_a_crash_at_any_store_write_changes_nothing_for_the_reader(framework):
    async def deploy():
        """Deploy the build."""
        return "live"

    script = [Thinking("Hm."), "One moment.", Call("c", "deploy")], ["It is ", "live."]
    async with connect_model(*script) as (_, openai_client):
        skill_body = framework.build_skill_body(openai_client, guarded_tools=[deploy])
        agent = create_a2a_agent(skill_body, durable=True)
        report = await check_durability(agent, "Ship it", answers=["yes"])
    assert report.task.text.split() == ["One", "moment.", "It", "is", "live."]


@pytest.mark.parametrize("name", ["langgraph", "pydantic_ai", "openai_agents"])
async def test_after_a_deploy_a_tool_call_reattaches_to_its_remote_task(name, tmp_path):
    remote_task_ids = asyncio.Queue()
    release = asyncio.Event()
    remote_agent = Agent("Builder", "Builds")

    @remote_agent.skill
    async def build(task):
        """Build."""
        remote_task_ids.put_nowait(task.id)
        await release.wait()
        return "built"

    options = {"durable": True, "server_options": {"store": f"sqlite:///{tmp_path}/tasks.db"}}
    async with serve(remote_agent) as remote, connect_model([Call("c", "builder", message="Go")], ["Done."]) as served:
        model, openai_client = served
        tool = await FRAMEWORKS[name].integration.create_tool(remote.url)
        skill_body = FRAMEWORKS[name].build_skill_body(openai_client, native_tools=[tool])
        async with serve_skill_body(skill_body, **options) as deployment:
            task = await deployment.client.submit_task(deployment.url, "Build it")
            await remote_task_ids.get()
        release.set()
        async with serve_skill_body(skill_body, **options) as deployment:
            stream = deployment.client.stream_task(deployment.url, task.id)
            async for _ in stream:
                pass
    assert (stream.task.text, model.get_texts("tool"), len(model.requests)) == ("Done.", ["built"], 2)
    assert remote_task_ids.empty()


@pytest.mark.parametrize("name", ["pydantic_ai", "openai_agents", "agentscope"])
async def test_a_tool_that_a_deploy_interrupts_runs_again_with_the_same_step_key(name, tmp_path):
    tasks = []
    step_keys = []
    started = asyncio.Event()

    async def deploy():
        """Deploy the build."""
        step_keys.append(tasks[-1].step_key)
        if not started.is_set():
            started.set()
            await asyncio.Future()
        return "live"

    options = {"durable": True, "server_options": {"store": f"sqlite:///{tmp_path}/tasks.db"}}
    async with connect_model([Call("c", "deploy")], ["Done."]) as (model, openai_client):
        skill_body = FRAMEWORKS[name].build_skill_body(openai_client, tools=[deploy])

        def run_skill(task):
            tasks.append(task)
            return skill_body(task)

        async with serve_skill_body(run_skill, **options) as deployment:
            task = await deployment.client.submit_task(deployment.url, "Ship it")
            await started.wait()
        async with serve_skill_body(run_skill, **options) as deployment:
            async for _ in deployment.client.stream_task(deployment.url, task.id):
                pass
    assert (model.get_texts("tool"), len(model.requests)) == (["live"], 2)
    assert step_keys == [step_keys[0]] * 2


@pytest.mark.parametrize("framework", FRAMEWORKS.values(), ids=FRAMEWORKS)
async def test_a_second_response_with_other_thinking_follows_a_reset_and_is_complete(framework, tmp_path):
    options = {"durable": True, "server_options": {"store": f"sqlite:///{tmp_path}/tasks.db"}}
    async with connect_model([Thinking("So "), Thinking("yes "), Thinking("then."), Hang()]) as (model, openai_client):
        skill_body = framework.build_skill_body(openai_client)
        async with serve_skill_body(skill_body, **options) as (client, url), client.stream_message(url, "Go") as stream:
            async for event in stream:
                if isinstance(event, Event) and event.data == {"content": "then."}:
                    break
        model.script = [[Thinking("So "), Thinking("no "), Thinking("then."), "No."]]
        async with serve_skill_body(skill_body, **options) as (client, url):
            resumed = client.stream_task(url, stream.task.id, resume_token=stream.resume_token)
            events = [event async for event in resumed if isinstance(event, Event)]
    assert events[0].event == "STEP_RESET"
    assert "".join(event.data["content"] for event in events if event.event == "THINKING_START") == "So no then."
