"""What is particular to Pydantic AI. test_frameworks.py has the shared behavior."""

from dataclasses import replace
from functools import partial

import pytest
from pydantic_ai import Agent, BinaryImage, CallDeferred, FilePart, ModelRetry, PromptedOutput, RunContext
from pydantic_ai.capabilities import Hooks
from pydantic_ai.models.test import TestModel

from a2a_async import Part
from a2a_async.integrations.pydantic_ai import run_agent
from tests.integrations.frameworks import FRAMEWORKS, connect_model, serve_skill_body
from tests.integrations.model_server import Call


@pytest.fixture(params=[False, True], ids=["ordinary", "durable"])
def serve_agent(request):
    return lambda agent, **options: serve_skill_body(partial(run_agent, agent=agent), durable=request.param, **options)


async def test_approvals_and_external_results_are_asked_separately(serve_agent):
    async def deploy(context: RunContext[str]):
        return f"live in {context.deps}"

    async def browse():
        raise CallDeferred

    async with connect_model([Call("a", "deploy"), Call("x", "browse")], ["Done."]) as (model, openai_client):
        agent = FRAMEWORKS["pydantic_ai"].build_agent(openai_client, tools=[browse], guarded_tools=[deploy])
        async with serve_agent(agent, deps="Oslo") as deployment:
            task = await deployment.run_task("Go")
            assert task.status.text == "Allow deploy?"
            task, events = await deployment.stream_events("yes", task_id=task.id)
            assert (task.status.text, events[-1][0]) == ("Run browse.", "EXTERNAL_CALL")
            task = await deployment.run_task({"results": {"x": {"title": "Home"}}}, task_id=task.id)
    assert (task.text, sorted(model.get_texts("tool"))) == ("Done.", ["live in Oslo", '{"title":"Home"}'])


async def test_text_that_a_validator_rejects_or_changes_is_not_in_the_answer(serve_agent):
    async with connect_model(["A rude ", "answer."], ["The PIN is ", "1234."]) as (_, openai_client):
        agent = FRAMEWORKS["pydantic_ai"].build_agent(openai_client)

        @agent.output_validator
        def redact_text(text):
            if "rude" in text:
                raise ModelRetry("Be polite")
            return text.replace("1234", "****")

        async with serve_agent(agent) as deployment:
            assert (await deployment.run_task("Go")).text == "The PIN is ****."


async def test_a_generated_file_is_an_artifact(serve_agent):
    hooks = Hooks()

    @hooks.on.after_model_request
    def add_picture(context, *, request_context, response):
        return replace(response, parts=[*response.parts, FilePart(BinaryImage(b"\0", media_type="image/png"))])

    agent = Agent(TestModel(custom_output_text="Here."), capabilities=[hooks])
    async with serve_agent(agent) as deployment:
        task = await deployment.run_task("Draw")
    assert (task.text, task.artifacts[-1].parts) == ("Here.", [Part(raw=b"\0", media_type="image/png")])


async def test_prompted_output_is_data_only_and_a_users_handler_still_runs(serve_agent):
    events = []

    async def collect_events(context, stream):
        events.extend([event async for event in stream])

    async with connect_model(['{"response":', "[1, 2]}"]) as (_, openai_client):
        agent = FRAMEWORKS["pydantic_ai"].build_agent(openai_client, output_type=PromptedOutput(list[int]))
        async with serve_agent(agent, event_stream_handler=collect_events) as deployment:
            task, application_events = await deployment.stream_events("Go")
    assert [artifact.parts for artifact in task.artifacts] == [[Part(data=[1, 2])]]
    assert "[1, 2]" in repr(events)
    assert application_events[-1][0] == "DONE"
