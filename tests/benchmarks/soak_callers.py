"""The callers of the soak test. Each `run_job` raises if any output is lost or repeated."""

import asyncio
import json
import random
import re
from itertools import zip_longest
from pathlib import Path
from uuid import uuid4

import mcp

from a2a_async import Part, TaskArtifactUpdateEvent
from a2a_async.bridges.mcp import create_mcp_server
from tests.benchmarks.soak_server import TOKEN, Job, build_draft_words, build_model_words, build_words
from tests.benchmarks.workloads import check_equal
from tests.server.http.ag_ui.client import Thread, start_client_process

TASKS_PER_THREAD = 3  # A repeated run sends the whole thread, which must fit between two cuts.
RUN_RETRY_DELAY = 0.5  # seconds


class A2ACaller:
    """Runs all its jobs in one conversation, with a random replica and protocol for each call."""

    def __init__(self, soak):
        self._soak = soak
        self._client = soak.client
        self._context_id = f"caller-{next(soak.numbers)}"
        self._job_count = 0
        self._previous_number = None

    async def run_job(self):
        soak = self._soak
        job = Job(next(soak.numbers), soak.choose_replica().url)
        note = Part(f"note {job.number}")
        content = str(job.number).encode() * 10_000
        upload = await self._client.upload_file(soak.choose_replica().url, content)
        task = await self._call_replica(
            self._client.submit_task, job, context_id=self._context_id, webhook=soak.webhook
        )
        soak.unnotified_ids.add(task.id)
        await self._call_replica(self._client.submit_task, [note, upload], task_id=task.id)
        await self._check_stream(task, build_words(job.number) + build_model_words(job.number, self._previous_number))
        task = await self._call_replica(self._client.run_task, job, task_id=task.id)
        self._job_count += 1
        self._previous_number = job.number
        check_equal((len(task.history), len(task.artifacts)), (4, 4))
        check_equal(task.data, {"steered": note.text, "answer": job.number, "count": self._job_count})
        await self._check_file(task.artifacts[2].parts[0], content)
        soak.counts["A2A tasks"] += 1

    async def _check_stream(self, task, expected_words):
        stream = self._call_replica(self._client.stream_task, task)
        updates = [event async for event in stream if isinstance(event, TaskArtifactUpdateEvent)]
        check_equal([update for update in updates if update.replaces], [])
        check_equal("".join(update.text for update in updates), "".join(expected_words))

    async def _check_file(self, part, expected_content):
        path = Path(self._soak.directory, self._context_id)
        await self._client.download_file(self._soak.choose_replica().url, part, path)
        check_equal(path.read_bytes(), expected_content)

    def _call_replica(self, method, argument, **options):
        replica = self._soak.choose_replica()
        return method(replica.url, argument, **replica.choose_call_options(), **options)


class AgUiCaller:
    """Runs each job as one thread of `@ag-ui/client`, and checks all the messages that the client then holds."""

    def __init__(self, soak):
        self._soak = soak

    async def run_job(self):
        expected_messages = []
        expected_reviews = []
        previous_number = None
        with start_client_process() as process:
            thread = Thread(process)
            for task_count in range(1, TASKS_PER_THREAD + 1):
                number = next(self._soak.numbers)
                run = await self._run_task(thread, number)
                check_equal((run.result["answer"], run.result["count"]), (number, task_count))
                expected_messages += build_expected_messages(number, previous_number, run.result["process_id"])
                expected_reviews.append([{"data": run.result}])
                for message, expected_message in zip_longest(summarize_messages(run.messages), expected_messages):
                    check_equal(message, expected_message)
                check_equal([content["parts"] for content in run.get_contents("activity")], expected_reviews)
                previous_number = number
                self._soak.counts["AG-UI tasks"] += 1

    async def _run_task(self, thread, number):
        paused_run = await self._finish_run(thread, str(number), forwardedProps={"skill": "review_draft"})
        return await self._finish_run(thread, None, resume=paused_run.build_resume({"number": number}))

    async def _finish_run(self, thread, content, **parameters):
        """Repeat the run on random replicas until it ends, as docs/ag-ui.md tells a front end to."""
        parameters |= {"runId": str(uuid4()), "headers": {"Authorization": f"Bearer {TOKEN}"}}
        run = await thread.try_run(self._soak.choose_replica().url, content, **parameters)
        while is_unfinished(run):
            self._soak.counts["repeated AG-UI runs"] += 1
            await asyncio.sleep(RUN_RETRY_DELAY)
            run = await thread.try_run(self._soak.choose_replica().url, **parameters)
        check_equal((run.error, run.warnings, run.get_events("RUN_ERROR")), (None, [], []))
        self._soak.counts["AG-UI step resets"] += sum(event.get("name") == "STEP_RESET" for event in run.events)
        return run


def is_unfinished(run):
    """Return whether `run` ended with a connection error or as unavailable. Any other error is a fault."""
    if run_errors := run.get_events("RUN_ERROR"):
        return run_errors[0]["code"] == "UNAVAILABLE"
    is_transient = re.search("terminated|fetch failed|HTTP 503", run.error or "terminated")
    return bool(is_transient and not run.get_events("RUN_FINISHED"))


def summarize_messages(messages):
    """Return the role and the content of each message, and the arguments of each tool call.

    Activities are omitted: a snapshot cannot move them, so a repeated run may leave one before its own text.
    """
    summary = []
    for message in messages:
        if message["role"] != "activity" and message.get("content"):
            summary.append((message["role"], message["content"]))
        summary += [("call", json.loads(call["function"]["arguments"])) for call in message.get("toolCalls", ())]
    return summary


def build_expected_messages(number, previous_number, process_id):
    draft = "".join(build_draft_words(number, process_id))
    return [
        ("user", str(number)),
        ("call", {"prompt": str(number), "previous_prompt": None if previous_number is None else str(previous_number)}),
        ("tool", '{"isError":false,"state":"success"}'),
        ("assistant", "".join(build_model_words(number, previous_number))),
        ("reasoning", draft),
        ("assistant", draft),
        ("assistant", f"Confirm {number}?"),
        ("assistant", "".join(build_words(number))),
    ]


class McpCaller:
    """Runs each job as one tool call of the `mcp` client. The bridge resumes, so no error is expected."""

    def __init__(self, soak):
        self._soak = soak

    async def run_job(self):
        number = next(self._soak.numbers)
        questions, result = await self._call_tool(number)
        review = result.structured_content
        check_equal(result.content if result.is_error else None, None)
        check_equal((questions, review["answer"], review["count"]), ([f"Confirm {number}?"], number, 1))
        words = build_model_words(number, None) + build_draft_words(number, review["process_id"])
        check_equal(result.content[0].text, "".join([*words, "\n\n", *build_words(number)]))
        self._soak.counts["MCP tasks"] += 1

    async def _call_tool(self, number):
        """Return the questions that the host was asked, and the result."""
        questions = []

        async def answer_form(_, form):
            questions.append(form.message)
            return mcp.types.ElicitResult(action="accept", content={"number": number})

        replica = self._soak.choose_replica()
        server = await create_mcp_server(self._soak.client, [replica.url], **replica.choose_call_options())
        mode = random.choice(["auto", "legacy"])
        async with mcp.Client(server, mode=mode, elicitation_callback=answer_form) as host:
            return questions, await host.call_tool("review_draft", {"message": str(number)})
