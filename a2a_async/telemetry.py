"""OpenTelemetry spans, baggage and metrics. Nothing is imported or recorded unless the program uses OpenTelemetry."""

import sys
from collections.abc import Awaitable, Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

lazy from opentelemetry import baggage, context, metrics, propagate, trace

_NULL_CONTEXT = nullcontext()
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_GAUGE_NAMES = ("running_tasks", "open_streams")

_agent_names: WeakKeyDictionary[Any, str] = WeakKeyDictionary()  # by server


class ServerMetrics:
    """The instruments that a server updates as it works. Each measurement has `agent_name` as an attribute."""

    def __init__(self, agent_name: str) -> None:
        meter = metrics.get_meter("a2a_async")
        create_histogram = partial(meter.create_histogram, unit="s", explicit_bucket_boundaries_advisory=_BUCKETS)
        self._attributes = {"a2a.agent": agent_name}
        self._queue_latency = create_histogram("a2a.server.queue_latency")
        self._store_latency = create_histogram("a2a.server.store_latency")
        self._recoveries = meter.create_counter("a2a.server.recoveries")

    def record_queue_latency(self, seconds: float) -> None:
        """Record the `seconds` for which the oldest event of a batch waited for its append to start."""
        self._queue_latency.record(seconds, self._attributes)

    def record_store_latency(self, seconds: float) -> None:
        """Record the `seconds` that one append took."""
        self._store_latency.record(seconds, self._attributes)

    def count_recovery(self, outcome: str) -> None:
        """Count a task that was taken over after a crash or a deploy. `outcome` is "resumed" or "failed"."""
        self._recoveries.add(1, {**self._attributes, "a2a.outcome": outcome})


def start_span(name: str, kind: str) -> Any:
    """Start a span of the SpanKind named `kind` without making it current. Returns None if tracing is off."""
    if not is_tracing():
        return None
    return trace.get_tracer("a2a_async").start_span(name, kind=trace.SpanKind[kind])


def use_span(span: Any) -> AbstractContextManager[Any]:
    """Make `span` current for a block, record the block's exception on it, and end it. None has no effect."""
    return _NULL_CONTEXT if span is None else trace.use_span(span, end_on_exit=True)


def trace_request(name: str, headers: Mapping[str, str]) -> AbstractContextManager[Any]:
    """Run a block in a server span called `name`, with the trace context and baggage from `headers`."""
    if "opentelemetry.trace" in sys.modules and (is_tracing() or "baggage" in headers):
        return _trace_request(name, headers)
    return _NULL_CONTEXT


@contextmanager
def attach_context(carrier: Mapping[str, str]) -> Iterator[None]:
    """Run a block in the trace context that `inject_context` has written to `carrier`."""
    token = context.attach(propagate.extract(carrier)) if carrier and "opentelemetry.context" in sys.modules else None
    try:
        yield
    finally:
        if token:
            context.detach(token)


async def await_in_span[T](span: Any, step: Awaitable[T]) -> T:
    """Await `step` with `span` current, and leave the span open."""
    with trace.use_span(span):
        return await step


def mark_span_failed(span: Any, cause: str) -> None:
    """Set the status of `span` to an error with the description `cause`."""
    span.set_status(trace.StatusCode.ERROR, cause)


def inject_context(headers: MutableMapping[str, str]) -> None:
    """Add the current trace context and baggage to a request's `headers`."""
    if "opentelemetry.context" in sys.modules:
        propagate.inject(headers)


def observe_server(server: Any, agent_name: str, field_names: tuple[str, ...]) -> ServerMetrics | None:
    """Report the `field_names` of `server.stats()` as metrics, for as long as the server exists.

    Returns the server's other instruments, or None if the program does not use OpenTelemetry metrics.
    """
    if "opentelemetry.metrics" not in sys.modules:
        return None
    _agent_names[server] = agent_name
    _create_instruments(field_names)
    return ServerMetrics(agent_name)


def is_tracing() -> bool:
    """Return whether the program has set a tracer provider."""
    return "opentelemetry.trace" in sys.modules and not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider
    )


@contextmanager
def _trace_request(name: str, headers: Mapping[str, str]) -> Iterator[None]:
    request_context = propagate.extract(headers)
    # If the host's instrumentation has opened a span for this request, that span is the parent.
    # Any other current span is inherited from the code that started the server.
    if getattr(trace.get_current_span(), "kind", None) is trace.SpanKind.SERVER:
        remote_baggage = baggage.get_all(request_context)
        request_context = context.get_current()
        for key, value in {**remote_baggage, **baggage.get_all()}.items():
            request_context = baggage.set_baggage(key, value, request_context)
    token = context.attach(request_context)
    try:
        with use_span(start_span(name, "SERVER")):
            yield
    finally:
        context.detach(token)


@cache
def _create_instruments(field_names: tuple[str, ...]) -> None:
    meter = metrics.get_meter("a2a_async")
    for name in field_names:
        create: Any = meter.create_observable_gauge if name in _GAUGE_NAMES else meter.create_observable_counter
        create(f"a2a.server.{name}", [partial(_observe_field, name)])


def _observe_field(name: str, _options: object) -> Iterator[Any]:
    for server, agent_name in list(_agent_names.items()):
        yield metrics.Observation(getattr(server.stats(), name), {"a2a.agent": agent_name})
