"""CORS and stream URLs in Chromium, from a page on a second origin."""

import pytest
from aiohttp import web

from a2a_async import BearerAuth
from a2a_async.testing import serve_app
from tests.agents import ScriptedAgent, build_count_text
from tests.browser import browser, page  # noqa: F401
from tests.front_ends import FRONT_ENDS

pytestmark = pytest.mark.asyncio(loop_scope="session")

RUN_TASK = """async (agentUrl) => {
    const headers = { Authorization: "Bearer token", "Content-Type": "application/json" };
    const post = (path, body) => fetch(agentUrl + path, { method: "POST", headers, body: JSON.stringify(body) });
    let submitted;
    try {
        submitted = await post("/tasks", { skill: "count", input: "20" });
    } catch (error) {
        return { error: error.name };
    }
    const task = await submitted.json();
    const { url } = await (await post(`/tasks/${task.id}/stream-url`)).json();
    const source = new EventSource(url);
    let text = "";
    source.addEventListener("artifact", (event) => (text += JSON.parse(event.data).artifact.content));
    await new Promise((resolve, reject) => {
        source.addEventListener("state", (event) => JSON.parse(event.data).to === "completed" && resolve());
        source.onerror = reject;
    });
    source.close();
    const rejected = await fetch(`${agentUrl}/tasks/${task.id}`);
    return {
        text,
        hasStoreId: submitted.headers.has("A2A-Store-ID"),
        challenge: rejected.headers.get("WWW-Authenticate"),
    };
}"""


@pytest.fixture(autouse=True)
def check_leaks_and_errors():
    """The browser's asyncio tasks outlive each test."""


async def get_page(request):
    return web.Response(text="<!doctype html><title>Page</title>", content_type="text/html")


@pytest.mark.parametrize("front_end", FRONT_ENDS)
@pytest.mark.parametrize("is_allowed", [True, False])
async def test_a_page_streams_a_task_only_if_its_origin_is_listed(page, front_end, is_allowed):  # noqa: F811
    agent = ScriptedAgent()
    page_app = web.Application()
    page_app.router.add_get("/", get_page)
    async with serve_app(page_app) as page_url:
        settings = {"auth": BearerAuth({"token": "ann"}), "cors_origins": [page_url] if is_allowed else []}
        async with FRONT_ENDS[front_end](agent, **settings) as (_, agent_url):
            await page.goto(page_url)
            result = await page.evaluate(RUN_TASK, agent_url)
    if is_allowed:
        assert result == {"text": build_count_text(20), "hasStoreId": True, "challenge": "Bearer"}
    else:
        assert (result, agent.run_count) == ({"error": "TypeError"}, 0)
