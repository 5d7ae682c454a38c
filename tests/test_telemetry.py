"""OpenTelemetry's providers are set once for a process, so the traced program runs in a subprocess."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, contextlib, json
from opentelemetry import baggage, context, metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from a2a_async import A2AError, Agent, Failed
from a2a_async.testing import serve

exporter = InMemorySpanExporter()
reader = InMemoryMetricReader()
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
tracer = trace.get_tracer("user")
agent = Agent("Traced")
seen_baggage = []

@agent.skill
async def talk(task):
    seen_baggage.append(baggage.get_baggage("customer"))
    with tracer.start_as_current_span("model"):
        for _ in range(100):
            await task.write("token")
    return Failed("no") if task.message.text == "fail" else None

async def main():
    async with contextlib.AsyncExitStack() as stack:
        startup = stack.enter_context(tracer.start_span("startup"))  # It must not parent request spans.
        with trace.use_span(startup):
            client, url = await stack.enter_async_context(serve(agent))
        for text in ("ok", "fail"):
            context.attach(baggage.set_baggage("customer", text))
            with tracer.start_as_current_span(text), contextlib.suppress(A2AError):
                await client.run_task(url, text)
        with contextlib.suppress(A2AError):
            await client.get_task_status(url, "missing")
        return reader.get_metrics_data().resource_metrics[0].scope_metrics

scopes = asyncio.run(main())
spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
def format_span_path(span):
    parent_path = format_span_path(spans[span.parent.span_id]) + " > " if span.parent else ""
    return f"{parent_path}{span.name} ({span.kind.name})"
print(json.dumps({
    "spans": {format_span_path(span): span.status.status_code.name for span in spans.values()},
    "count": len(spans),
    "baggage": seen_baggage,
    "metrics": {
        metric.name: [point.sum if metric.unit == "s" else point.value, dict(point.attributes)]
        for scope in scopes if scope.scope.name == "a2a_async"
        for metric in scope.metrics for point in metric.data.data_points
    },
}))
"""

RECOVERY_PROGRAM = """
entered = asyncio.Event()
finished = asyncio.Event()

async def hang_once():
    if not entered.is_set():
        entered.set()
        await asyncio.Future()

@agent.skill(durable=True)
async def work(task):
    await task.run_step(int, name="first")
    await task.run_step(hang_once, name="second")
    finished.set()

async def main():
    async with serve(agent, store="sqlite:///tasks.db") as (client, url):
        await client.submit_task(url, "go")
        await entered.wait()
    async with serve(agent, store="sqlite:///tasks.db"):
        await finished.wait()

asyncio.run(main())
spans = [span for span in exporter.get_finished_spans() if span.kind is trace.SpanKind.INTERNAL]
print(json.dumps([(span.context.trace_id, span.name) for span in spans]))
"""

CALL_SPAN_PATH = "(INTERNAL) > SendStreamingMessage (CLIENT) > SendStreamingMessage (SERVER) > turn talk (INTERNAL)"


@pytest.fixture(scope="module")
def telemetry():
    return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM]))


def test_a_trace_runs_from_the_caller_into_the_skill_with_no_span_per_token(telemetry):
    assert f"ok {CALL_SPAN_PATH} > model (INTERNAL)" in telemetry["spans"]
    assert telemetry["count"] == 13


def test_failures_are_marked(telemetry):
    failed = {path for path, status in telemetry["spans"].items() if status == "ERROR"}
    assert failed == {f"fail {CALL_SPAN_PATH}", "GetTask (CLIENT)", "GetTask (CLIENT) > GetTask (SERVER)"}


@pytest.mark.parametrize(("name", "value"), [("completed", 1), ("failed", 1), ("running_tasks", 0), ("stalled", 0)])
def test_the_stats_are_metrics(telemetry, name, value):
    assert telemetry["metrics"][f"a2a.server.{name}"] == [value, {"a2a.agent": "Traced"}]


@pytest.mark.parametrize("name", ["queue_latency", "store_latency"])
def test_latencies_are_histograms(telemetry, name):
    total_seconds, attributes = telemetry["metrics"][f"a2a.server.{name}"]
    assert total_seconds > 0
    assert attributes == {"a2a.agent": "Traced"}


def test_steps_are_spans_and_one_trace_continues_across_a_recovery(tmp_path):
    program = PROGRAM[: PROGRAM.index("@agent.skill")] + RECOVERY_PROGRAM
    spans = json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path))
    assert len({trace_id for trace_id, _ in spans}) == 1
    assert [name for _, name in spans] == ["step first", "step second", "turn work", "step second", "turn work"]


def test_baggage_reaches_the_skill(telemetry):
    assert telemetry["baggage"] == ["ok", "fail"]


def test_recoveries_are_counted():
    program = """if True:
        import asyncio
        from opentelemetry import metrics
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from a2a_async import Agent
        from a2a_async.stores import MemoryStore
        from a2a_async.testing import serve

        reader = InMemoryMetricReader()
        metrics.set_meter_provider(MeterProvider([reader]))
        agent = Agent("Durable")
        is_released = asyncio.Event()

        @agent.skill(durable=True)
        async def wait_for_release(task):
            await task.run_step(is_released.wait)

        async def main():
            store = MemoryStore()
            async with serve(agent, store=store) as (client, url):
                task = await client.submit_task(url, "go")
            is_released.set()
            async with serve(agent, store=store) as (client, url):
                [event async for event in client.stream_task(url, task.id)]
            for scope in reader.get_metrics_data().resource_metrics[0].scope_metrics:
                for metric in scope.metrics:
                    if metric.name == "a2a.server.recoveries":
                        print([(point.value, point.attributes["a2a.outcome"]) for point in metric.data.data_points])

        asyncio.run(main())"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[(1, 'resumed')]\n"
