"""EventAdapter: converts a framework's raw events to application events."""

import inspect
import logging
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from typing import Any, NamedTuple

from a2a_async.pipeline.taps import TapFunction, TapGroup
from a2a_async.sse.frames import Event

logger = logging.getLogger(__name__)

type Mapper = Callable[[Any], object]
type Enricher = Callable[[Event, Any], object]


class _Route(NamedTuple):
    """The listeners and the mapper for one class of raw events, in call order."""

    functions: list[Mapper]
    has_mapper: bool


class EventAdapter:
    """Converts an async iterable of raw events to Events, with the functions that its decorators register.

    Each function may be synchronous or async. An adapter holds no per-run state, so concurrent runs can share one.

    Args:
        max_tap_backlog: The capacity of each tap's queue. A full queue applies backpressure to the source.
        tap_timeout: The seconds after which a call of an async tap is cancelled.

    Attributes:
        dropped: The number of raw events that had no mapper, by class name.

    Raises:
        ValueError: If `max_tap_backlog` or `tap_timeout` is not positive.
    """

    def __init__(self, *, max_tap_backlog: int = 1000, tap_timeout: float = 30.0) -> None:
        if max_tap_backlog < 1:
            raise ValueError(f"max_tap_backlog must be at least 1, not {max_tap_backlog!r}")
        if not tap_timeout > 0:
            raise ValueError(f"tap_timeout must be a positive number of seconds, not {tap_timeout!r}")
        self.dropped: Counter[str] = Counter()
        self._max_tap_backlog = max_tap_backlog
        self._tap_timeout = tap_timeout
        self._mappers: dict[type, Mapper] = {Event: lambda event: event}
        self._listeners: list[tuple[tuple[type, ...], Mapper]] = []
        self._enrichers: dict[str, list[Enricher]] = {}
        self._taps: list[TapFunction] = []
        self._route_cache: dict[type, _Route] = {}

    def map[F: Mapper](self, event_class: type, /, *other_classes: type) -> Callable[[F], F]:
        """Return a decorator that sets the mapper for `event_class` and `other_classes`.

        A mapper returns None, an Event or several, or yields them. It replaces an earlier mapper for the same
        class. A subclass with no mapper uses that of its nearest base class.

        Raises:
            TypeError: If an argument is not a class.
        """
        event_classes = _validate_classes("map", event_class, *other_classes)

        def register_mapper(mapper: F) -> F:
            self._mappers.update(dict.fromkeys(event_classes, mapper))
            self._route_cache.clear()
            return mapper

        return register_mapper

    def listen[F: Mapper](self, event_class: type = object, /, *other_classes: type) -> Callable[[F], F]:
        """Return a decorator that adds a listener for `event_class` and `other_classes`, mapped or not.

        A listener returns events as a mapper does. They precede the mapper's, so that a final event stays last.

        Raises:
            TypeError: If an argument is not a class.
        """
        event_classes = _validate_classes("listen", event_class, *other_classes)

        def register_listener(listener: F) -> F:
            self._listeners.append((event_classes, listener))
            self._route_cache.clear()
            return listener

        return register_listener

    def enrich[F: Enricher](self, event_name: str, /, *other_names: str) -> Callable[[F], F]:
        """Return a decorator that adds an enricher for Events named `event_name` or any of `other_names`.

        An enricher receives the Event and its raw event, and mutates the Event or returns a replacement.

        Raises:
            TypeError: If an argument is not a string.
        """
        event_names = (event_name, *other_names)
        if not all(isinstance(name, str) for name in event_names):
            raise TypeError('enrich takes event names, as in @adapter.enrich("DONE")')

        def register_enricher(enricher: F) -> F:
            for name in event_names:
                self._enrichers.setdefault(name, []).append(enricher)
            return enricher

        return register_enricher

    def tap[F: TapFunction](self, tap: F) -> F:
        """Add `tap`, which receives every raw event in order, concurrently with the stream.

        Its exceptions are logged, not raised.
        """
        self._taps.append(tap)
        return tap

    async def adapt(self, source: AsyncIterable[object]) -> AsyncGenerator[Event]:
        """Yield the Events for `source`. On any exit, close the source and wait for the taps to drain.

        Raises:
            Exception: Whatever the source, a mapper, a listener or an enricher raises.
        """
        raw_events = aiter(source)
        taps = self.start_taps()
        try:
            async for raw_event in raw_events:
                if not taps.enqueue_event(raw_event):
                    await taps.wait_for_capacity()
                for event in await self.convert_event(raw_event):
                    yield event
        finally:
            try:
                await close_source(source, raw_events)
            finally:
                await taps.close()

    async def convert_event(self, raw_event: object) -> list[Event]:
        """Return the enriched Events of the listeners and the mapper for `raw_event`, bypassing the taps.

        Raises:
            TypeError: If one of those functions returns a value that is not an Event.
        """
        event_class = type(raw_event)
        functions, has_mapper = self._route_cache.get(event_class) or self._resolve_route(event_class)
        if not has_mapper:
            self.dropped[event_class.__name__] += 1
            logger.debug("Dropped a %s, which has no mapper", event_class.__name__)
        events: list[Event] = []
        for function in functions:
            result = function(raw_event)
            if type(result) is Event:
                events.append(result)
            elif result is not None:
                events += await _collect_events(result, function)
        if self._enrichers:
            for index, event in enumerate(events):
                if event.event in self._enrichers:
                    events[index] = await self._enrich_event(event, raw_event)
        return events

    def start_taps(self) -> TapGroup:
        """Start the tap workers for one run. The caller must close the result."""
        return TapGroup(self._taps, self._max_tap_backlog, self._tap_timeout)

    def _resolve_route(self, event_class: type) -> _Route:
        listeners = [listener for classes, listener in self._listeners if issubclass(event_class, classes)]
        mappers = [self._mappers[base] for base in event_class.__mro__ if base in self._mappers]
        route = _Route(listeners + mappers[:1], bool(mappers))
        self._route_cache[event_class] = route
        return route

    async def _enrich_event(self, event: Event, raw_event: object) -> Event:
        # The data may belong to the raw event, which may still be in a tap's queue, so enrichers get a copy.
        enriched = Event(event.event, _copy_containers(event.data), event.id)
        for enricher in self._enrichers[event.event]:
            result = enricher(enriched, raw_event)
            if result is not None and inspect.isawaitable(result):
                result = await result
            if result is not None:
                enriched = _validate_event(result, enricher)
        return enriched


async def close_source(source: object, iterator: object) -> None:
    """Call `aclose` on `iterator` and on the async iterable `source`, where they have it."""
    for closable in (source,) if source is iterator else (iterator, source):
        if aclose := getattr(closable, "aclose", None):
            try:
                await aclose()
            except* GeneratorExit:  # A TaskGroup that spans a `yield` wraps it in an exception group.
                logger.debug("Closed a source inside its TaskGroup")


async def _collect_events(result: object, function: object) -> list[Event]:
    if inspect.isawaitable(result):
        result = await result
    if isinstance(result, AsyncIterable):
        result = [event async for event in result]
    if isinstance(result, Iterable) and not isinstance(result, str | bytes | dict):
        return [_validate_event(event, function) for event in result]
    return [] if result is None else [_validate_event(result, function)]


def _validate_event(result: object, function: object) -> Event:
    if not isinstance(result, Event):
        function_name = getattr(function, "__qualname__", function)
        raise TypeError(f"{function_name} returned a {type(result).__name__} where an Event(name, data) is expected")
    return result


def _validate_classes(method_name: str, *event_classes: type) -> tuple[type, ...]:
    if not all(isinstance(event_class, type) for event_class in event_classes):
        raise TypeError(f"{method_name} takes the classes of raw events, as in @adapter.{method_name}(Token)")
    return event_classes


def _copy_containers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy_containers(item) for key, item in value.items()}
    return [_copy_containers(item) for item in value] if isinstance(value, list) else value
