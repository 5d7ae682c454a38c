"""Requests whose paths match more than one route."""

import pytest

from a2a_async import A2AClient, BearerAuth, TaskNotFoundError
from tests.agents import collect_events


@pytest.mark.parametrize("tenant", ["tasks", "rest", "message:send", "extendedAgentCard", "a%2Fb c"])
async def test_a_tenant_may_be_named_like_a_path_segment(serve, scripted_agent, tenant):
    settings = {"auth": BearerAuth({"token": "ann"}), "extended_card": lambda card, caller: card, "webhooks": True}
    async with serve(scripted_agent, **settings) as (_, url), A2AClient(protocol="rest", auth_token="token") as client:
        task = await client.run_task(url, "a", skill="ask", tenant=tenant)
        assert [listed.id for listed in await collect_events(client.list_tasks(url, tenant=tenant))] == [task.id]
        assert await client.get_task_status(url, task, tenant=tenant) == task
        assert await client.list_webhooks(url, task, tenant=tenant) == []
        assert (await client.get_extended_card(url, tenant=tenant)).name == scripted_agent.name
        assert await collect_events(client.stream_task(url, task, tenant=tenant))
        await client.cancel_task(url, task, tenant=tenant)
        with pytest.raises(TaskNotFoundError):
            await client.get_task_status(url, task)
