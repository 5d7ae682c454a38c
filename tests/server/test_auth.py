"""Authentication, and the ownership of tasks."""

import aiohttp
import pytest
from aiohttp import web

from a2a_async import (
    A2AClient,
    A2AServer,
    ApiKeyAuth,
    BearerAuth,
    HTTPStatusError,
    InvalidParamsError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from a2a_async.testing import serve_app
from tests.agents import collect_events, read_until_text

TOKENS = {"ann-token": "ann", "bo-token": "bo"}


@pytest.fixture
def scripted_agent(scripted_agent):
    @scripted_agent.skill
    async def get_identity(task):
        return [task.caller, task.tenant]

    return scripted_agent


async def get_caller_name(url, **settings):
    async with A2AClient(**settings) as client:
        return (await client.run_task(url, "", skill="get_identity")).data[0]


async def is_unauthenticated(url, **settings):
    with pytest.raises(HTTPStatusError) as caught:
        await get_caller_name(url, **settings)
    return caught.value.status == 401


async def test_what_the_card_declares_is_enforced(serve, scripted_agent, protocol):
    async def verify_key(key):
        return "cy" if key == "cy-key" else None

    async with serve(scripted_agent, auth=[BearerAuth(TOKENS), ApiKeyAuth(verify_key, header="X-Key")]) as (
        client,
        url,
    ):
        card = await client.discover(url)
        assert card.security_schemes["apiKey"] == {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}}
        assert [list(requirement["schemes"]) for requirement in card.security_requirements] == [["bearer"], ["apiKey"]]
        assert await get_caller_name(url, auth_token="ann-token", protocol=protocol) == "ann"
        assert await get_caller_name(url, headers={"X-Key": "cy-key"}, protocol=protocol) == "cy"
        for credentials in (
            {},
            {"auth_token": "ann"},
            {"auth_token": "cy-key"},
            {"headers": {"Authorization": "Bearer "}},
        ):
            assert await is_unauthenticated(url, protocol=protocol, **credentials)
        async with aiohttp.request("GET", f"{url}/tasks/x") as response:
            assert response.headers["WWW-Authenticate"] == "Bearer, ApiKey"


async def test_another_callers_task_is_indistinguishable_from_a_missing_one(serve, scripted_agent, protocol):
    async with (
        serve(scripted_agent, auth=BearerAuth(TOKENS), webhooks=True) as (_, url),
        A2AClient(auth_token="ann-token", protocol=protocol) as ann,
        A2AClient(auth_token="bo-token", protocol=protocol) as bo,
    ):
        await read_until_text(stream := ann.stream_message(url, "a", skill="ask"), "[a]")
        calls = [
            bo.get_task_status,
            bo.cancel_task,
            lambda url, task_id: collect_events(bo.stream_task(url, task_id)),
            lambda url, task_id: bo.run_task(url, "b", task_id=task_id),
        ]
        if protocol != "plain":
            calls += [
                bo.list_webhooks,
                lambda *args: bo.add_webhook(*args, "https://hooks.invalid/"),
                lambda *args: bo.get_webhook(*args, "1"),
                lambda *args: bo.delete_webhook(*args, "1"),
            ]
        for call in calls:
            messages = set()
            for task_id in (stream.task.id, "missing"):
                with pytest.raises(TaskNotFoundError) as caught:
                    await call(url, task_id)
                messages.add(str(caught.value).replace(task_id, ""))
            assert len(messages) == 1
        with pytest.raises(TaskNotFoundError):
            await collect_events(bo.stream_task(url, stream.task, resume_token=stream.resume_token))
        assert await collect_events(bo.list_tasks(url, protocol="1.0")) == []
        assert len(await collect_events(ann.list_tasks(url, protocol="1.0"))) == 1


@pytest.mark.parametrize("protocol", ["1.0", "rest"])
async def test_a_task_belongs_to_its_tenant(serve, scripted_agent, protocol):
    async with serve(scripted_agent) as (_, url), A2AClient(protocol=protocol) as client:
        task = await client.run_task(url, "", skill="get_identity", tenant="a/é")
        assert task.data == [None, "a/é"]
        assert await client.get_task_status(url, task, tenant="a/é") == task
        for tenant in (None, "b"):
            assert await collect_events(client.list_tasks(url, context_id=task.context_id, tenant=tenant)) == []
            with pytest.raises(TaskNotFoundError):
                await client.get_task_status(url, task, tenant=tenant)
        with pytest.raises(UnsupportedOperationError, match="no tenants"):
            await client.submit_task(url, "", tenant="a", protocol="0.3")


@pytest.mark.parametrize("context_id", [None, "x" * 40])
async def test_without_auth_listing_requires_an_unguessable_context_id(serve, scripted_agent, context_id):
    async with serve(scripted_agent) as (client, url):
        with pytest.raises(InvalidParamsError, match=r"contextId.*random UUID"):
            await collect_events(client.list_tasks(url, context_id=context_id))


async def test_the_hosts_middleware_may_name_the_caller(scripted_agent):
    user = web.RequestKey("user", str)

    @web.middleware
    async def identify_user(request, handler):
        request[user] = request.headers.get("X-User", "")
        return await handler(request)

    app = A2AServer(scripted_agent, auth=lambda request: request[user]).mount(
        web.Application(middlewares=[identify_user])
    )
    async with serve_app(app) as url:
        assert await get_caller_name(url, headers={"X-User": "ann"}) == "ann"
        assert await is_unauthenticated(url)


def test_an_auth_setting_that_would_admit_anyone_is_rejected(scripted_agent):
    for auth in ([], "token", {"token": "ann"}):
        with pytest.raises(TypeError, match="auth must be"):
            A2AServer(scripted_agent, auth=auth)
    for tokens in ("token", {"": "ann"}, {None: "ann"}, {"token": ""}):
        with pytest.raises(ValueError, match="mapping"):
            BearerAuth(tokens)
