"""Pydantic AI's conformance suite for durable engines, run on real durable skills."""

from dataclasses import dataclass, field

import pytest
from pydantic_ai.durable_exec import conformance

from a2a_async import EventAdapter, TaskState
from a2a_async.integrations.core.publisher import EventPublisher, current_publisher
from a2a_async.integrations.pydantic_ai import A2ADurability, run_agent
from tests.integrations.frameworks import serve_skill_body


@dataclass
class Job:
    agent: object
    prompt: str
    seed_steps: list = field(default_factory=list)
    """Steps to record in the first turn instead of running the agent, as (name, result)."""
    steps: list = field(default_factory=list)
    failed_names: list = field(default_factory=list)
    output: object = None
    task_id: str = None


class ObservedTask:
    """A TaskContext that reports its steps to a Job."""

    def __init__(self, task, job):
        self._task = task
        self._job = job

    def __getattr__(self, name):
        return getattr(self._task, name)

    async def run_step(self, function, *args, name):
        try:
            result = await self._task.run_step(function, *args, name=name)
        except Exception:
            self._job.failed_names.append(name)
            raise
        self._job.steps.append((name, result))
        return result


class Engine:
    """The skill pauses after its run. An answer to a new server replays it from the journal, like a recovery."""

    name = "a2a_async"

    def __init__(self, store):
        self.jobs = {}
        self.store = store

    def durability(self):
        return A2ADurability()

    async def run_skill(self, task):
        job = self.jobs[task.message.text]
        if job.seed_steps:
            while job.seed_steps:
                name, result = job.seed_steps.pop(0)
                await task.run_step(create_constant_step(result), name=name)
        else:
            job.output = await run_job(task, job)
        while True:
            await task.request_input("Replay?")

    async def run(self, agent, prompt):
        return await self._run_turn(Job(agent, prompt))

    async def recover(self, run, *, after=None):
        job = self.jobs[run.id]
        if after is not None:
            job = Job(job.agent, job.prompt, seed_steps=job.steps[:after])
            await self._run_turn(job)
        return await self._run_turn(job)

    async def _run_turn(self, job):
        job_id = str(id(job))
        self.jobs[job_id] = job
        job.steps = []
        job.failed_names = []
        async with serve_skill_body(self.run_skill, durable=True, server_options={"store": self.store}) as deployment:
            task = await deployment.run_task(job_id, task_id=job.task_id)
        assert task.state is TaskState.INPUT_REQUIRED
        job.task_id = task.id
        return conformance.EngineRun(job_id, job.output, [name for name, _ in job.steps], failed=job.failed_names)


def create_constant_step(result):
    async def return_result():
        return result

    return return_result


async def run_job(task, job):
    task = ObservedTask(task, job)
    try:
        if job.agent.model.stream_function is None:  # run_agent streams, which one of the suite's models cannot.
            with current_publisher.set(EventPublisher(task, EventAdapter())):
                return (await job.agent.run(job.prompt)).output
        await run_agent(task, job.agent, inputs=job.prompt, memory=False)
    except Exception as error:
        return error
    return "".join(artifact.text for artifact in task.artifacts)


class TestConformance(conformance.DurableEngineSuite):
    @pytest.fixture
    def engine(self, tmp_path_factory):
        return Engine(f"sqlite:///{tmp_path_factory.mktemp('store')}/tasks.db")
