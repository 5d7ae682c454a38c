"""Questions, timers and handovers: a waiting task holds no coroutine, and any replica continues it."""

import asyncio
from dataclasses import dataclass

import pytest

from a2a_async import A2AError, Agent, BearerAuth, InvalidParamsError, TaskState
from a2a_async.server.auth import Identity
from a2a_async.testing import serve
from tests.agents import collect_events, create_agent, render_text, wait_for_state, wait_until


@dataclass
class Approval:
    approved: bool


async def test_a_paused_task_holds_no_coroutine_and_survives_a_restart(start_server):
    async def skill(task):
        try:
            answer = await task.request_input("Deploy?")
        except Exception:
            return "swallowed"
        return f"{task.message.text} {task.metadata} {task.tenant} {answer.text}"

    first = await start_server(create_agent(skill, durable=True))
    task = await first.client.run_task(first.url, "v1", metadata={"a": 1}, tenant="acme")
    assert (task.state, task.status.text, first.stats().running_tasks) == (TaskState.INPUT_REQUIRED, "Deploy?", 0)
    await first.stop()
    second = await start_server(create_agent(skill, durable=True))
    task = await second.client.run_task(second.url, "yes", task_id=task.id, tenant="acme")
    assert task.text == "v1 {'a': 1} acme yes"


async def test_claims_survive_a_replay_and_the_token_is_not_stored(start_server, tmp_path):
    class ClaimsAuth(BearerAuth):
        async def identify(self, request):
            return Identity("ada", {"email": request.headers["X-Email"]})

    async def skill(task):
        await task.request_input("Go on?")
        return task.claims

    server = await start_server(create_agent(skill, durable=True), auth=ClaimsAuth({"unused": "ada"}))
    headers = {"Authorization": "Bearer very-secret", "X-Email": "ada@example.com"}
    task = await server.client.run_task(server.url, "go", headers=headers)
    task = await server.client.run_task(server.url, "yes", task_id=task.id, headers=headers | {"X-Email": "other"})
    assert task.data == {"email": "ada@example.com"}
    await server.stop()
    assert not any(b"very-secret" in path.read_bytes() for path in tmp_path.glob("tasks.db*") if path.is_file())


async def test_an_invalid_answer_is_rejected_on_any_replica_and_the_task_stays_paused(start_server):
    async def skill(task):
        return repr(await task.request_input("Approve?", schema=Approval))

    first, second = [await start_server(create_agent(skill, durable=True)) for _ in range(2)]
    task = await first.client.run_task(first.url, "go")
    with pytest.raises(InvalidParamsError, match=r"still paused.*approved"):
        await second.client.run_task(second.url, {"approved": "perhaps"}, task_id=task.id)
    assert await second.client.get_task_status(second.url, task) == task
    task = await second.client.run_task(second.url, '{"approved": true}', task_id=task.id)
    assert task.text == "Approval(approved=True)"


async def test_the_process_that_asked_validates_an_answer_without_a_replay():
    calls = []

    async def run_skill(task):
        calls.append(task)
        return [await task.request_input("Number?", schema=int), await task.request_input("Approve?", schema=Approval)]

    async with serve(create_agent(run_skill, durable=True)) as (client, url):
        task = await client.run_task(url, "go")
        await client.run_task(url, "1", task_id=task.id)
        with pytest.raises(InvalidParamsError, match="still paused"):
            await client.run_task(url, "2", task_id=task.id)
    assert len(calls) == 2


async def test_a_question_waits_for_running_steps_and_questions_are_asked_in_order():
    async def skill(task):
        waits = [task.request_input("First?"), task.run_step(asyncio.sleep, 0.02, "done"), task.request_auth("Second?")]
        first, result, second = await asyncio.gather(*waits)
        return [first.text, result, second.text]

    async with serve(create_agent(skill, durable=True)) as (client, url):
        task = await client.run_task(url, "go")
        assert (task.state, task.status.text) == (TaskState.INPUT_REQUIRED, "First?")
        task = await client.run_task(url, "1", task_id=task.id)
        assert (task.state, task.status.text) == (TaskState.AUTH_REQUIRED, "Second?")
        assert (await client.run_task(url, "2", task_id=task.id)).data == ["1", "done", "2"]


async def test_a_changed_question_is_asked_again_and_never_gets_the_old_answer():
    questions = iter(["Delete the draft?", "Delete everything?", "Delete everything?"])

    async def skill(task):
        return (await task.request_input(next(questions))).text

    async with serve(create_agent(skill, durable=True)) as (client, url):
        task = await client.run_task(url, "yes", task_id=(await client.run_task(url, "go")).id)
        assert task.status.text == "Delete everything?"
        assert (await client.run_task(url, "no", task_id=task.id)).text == "no"


async def test_of_an_answer_a_timeout_and_a_cancel_exactly_one_wins(start_server):
    outcomes = {}

    async def skill(task):
        try:
            outcome = (await task.request_input("Quick?", timeout=0.3)).text
        except TimeoutError:
            outcome = "timeout"
        outcomes.setdefault(task.id, set()).add(outcome)
        return outcome

    servers = [await start_server(create_agent(skill, durable=True), limits={"lease": 2}) for _ in range(2)]

    async def run_race(number):
        client = servers[0].client
        task = await client.submit_task(servers[0].url, "go")
        await collect_events(client.stream_task(servers[0].url, task))
        await asyncio.sleep(number * 0.025)
        calls = [client.submit_task(servers[1].url, "answer", task_id=task.id)]
        if number % 2:
            calls.append(client.cancel_task(servers[0].url, task))
        answer, *cancel = await asyncio.gather(*calls, return_exceptions=True)
        was_canceled = cancel and not isinstance(cancel[0], A2AError)
        task = await wait_for_state(
            client, servers[1].url, task, TaskState.CANCELED if was_canceled else TaskState.COMPLETED
        )
        expected = "timeout" if isinstance(answer, A2AError) else "answer"
        assert outcomes.get(task.id, {expected}) == {expected}
        assert was_canceled or task.text == expected

    await asyncio.gather(*map(run_race, range(24)))


async def test_a_timeout_raises_in_the_skill():
    async def skill(task):
        with pytest.raises(TimeoutError):
            await task.request_input("Anyone?", timeout=0.1)
        return "nobody"

    async with serve(create_agent(skill, durable=True)) as (client, url):
        task = await client.submit_task(url, "go")
        assert (await wait_for_state(client, url, task, TaskState.COMPLETED)).text == "nobody"


async def test_a_long_sleep_holds_no_coroutine_survives_a_restart_and_can_be_canceled(start_server):
    async def skill(task):
        await task.write("before ")
        await task.sleep(float(task.message.text))
        await task.write("after")

    first = await start_server(create_agent(skill, durable=True))
    short, long = [await first.client.submit_task(first.url, seconds) for seconds in ("1.5", "3600")]
    await wait_until(lambda: first.stats().running_tasks == 0)
    await first.stop()
    second = await start_server(create_agent(skill, durable=True))
    assert render_text(await collect_events(second.client.stream_task(second.url, short))) == "before after"
    canceled = await second.client.cancel_task(second.url, long)
    assert (canceled.state, canceled.text) == (TaskState.CANCELED, "before ")


async def test_a_handover_waits_for_the_running_step_and_starts_no_other(start_server):
    started = asyncio.Event()
    may_finish = asyncio.Event()

    def build_version(name):
        async def run_part():
            started.set()
            await may_finish.wait()
            return name

        async def skill(task):
            return [await task.run_step(run_part) for _ in range(2)]

        return create_agent(skill, durable=True)

    old = await start_server(build_version("old"), limits={"shutdown_grace": 600})
    new = await start_server(build_version("new"), limits={"lease": 600})
    task = await old.client.submit_task(old.url, "go")
    await started.wait()
    stopping = asyncio.create_task(old.stop())
    await wait_until(lambda: not old._engine.has_capacity())
    may_finish.set()
    await stopping
    assert (await wait_for_state(new.client, new.url, task, TaskState.COMPLETED)).data == ["old", "new"]


@pytest.mark.parametrize("is_skill_deployed", [True, False])
async def test_a_replica_without_the_skill_leaves_the_task_until_recovery_timeout(start_server, is_skill_deployed):
    async def skill(task):
        await task.run_step(lambda: asyncio.sleep(0 if has_stopped else 600))

    async def other_skill(task):
        pass

    has_stopped = False
    old = await start_server(create_agent(skill, durable=True))
    task = await old.client.submit_task(old.url, "go")
    await old.stop()
    has_stopped = True
    other_agent = Agent("Single")
    other_agent.skill(other_skill)
    other = await start_server(
        other_agent, limits={"lease": 0.2, "recovery_timeout": 600 if is_skill_deployed else 0.1}
    )
    if is_skill_deployed:
        await start_server(create_agent(skill, durable=True))
        await wait_for_state(other.client, other.url, task, TaskState.COMPLETED)
    else:
        task = await wait_for_state(other.client, other.url, task, TaskState.FAILED)
        assert "durable skill 'skill' within recovery_timeout" in task.status.text
