"""AgentScope 2 in a skill or behind an SSEStream. docs/agentscope.md has the table of events."""

from a2a_async.errors import require_extra

with require_extra("agentscope"):
    from a2a_async.integrations.agentscope.events import AgentScopeAdapter
    from a2a_async.integrations.agentscope.pauses import resume_event
    from a2a_async.integrations.agentscope.skill import run_agent, saved_state

__all__ = ["AgentScopeAdapter", "resume_event", "run_agent", "saved_state"]
