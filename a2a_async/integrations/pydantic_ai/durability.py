"""Pydantic AI's durable execution interface, implemented on the steps of a durable skill."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationId,
    EventStreamHandlerId,
    JournalCallableOperationBackend,
    RoleBasedOperationConfig,
)
from pydantic_ai.models import Model

from a2a_async.integrations.core.publisher import current_publisher
from a2a_async.integrations.core.recording import can_record, record_call
from a2a_async.integrations.pydantic_ai.events import current_agent, publish_events


class A2ADurability(BaseDurabilityCapability[Any]):
    """A capability that runs each model request and tool call as a step, under `run_agent` in a durable skill.

    `run_agent` adds it to each run. Give it to the agent yourself if another capability has `@durable_operation`
    methods, or to register more models. Outside a durable skill it has no effect.

    Args:
        models: Model instances other than the agent's own that a run may use, by id.
        name: The prefix of the step names. It defaults to the agent's name.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="a2a_async", durable_unit_noun="step", durable_container_noun="durable skill", codec=JSON_CODEC
    )

    def __init__(self, *, models: Mapping[str, Model] | None = None, name: str | None = None) -> None:
        super().__init__(models=models, name=name, event_stream_handler=publish_events)

    @property
    def in_durable_context(self) -> bool:
        publisher = current_publisher.get()
        return publisher is not None and can_record(publisher.task)

    def _effective_event_stream_handler(self) -> EventStreamHandler[Any] | None:
        """A handler makes every model request stream, so only the agent that `run_agent` runs gets one."""
        return publish_events if current_agent.get() is self.agent else None

    def get_durable_operation_backend(self) -> _StepBackend:
        config = RoleBasedOperationConfig[Any](model={}, event={}, capability={}, tool={})
        return _StepBackend(agent_name=self.name, default_model_id=self.default_model_id, config=config)


class _StepBackend(JournalCallableOperationBackend[Any]):
    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: Any,
    ) -> object:
        publisher = current_publisher.get()
        # An event needs no step: the task does not repeat output on replay.
        if publisher is None or isinstance(operation_id, EventStreamHandlerId):
            return await body()
        return await record_call(publisher.task, name, body)
