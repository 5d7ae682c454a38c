import asyncio
import re
from contextlib import AsyncExitStack

import pytest_asyncio
from aiohttp import web
from playwright.async_api import expect

from a2a_async import A2AServer, Limits
from a2a_async.inspector import ConnectionSettings, InspectorLimits, serve_inspector
from a2a_async.testing import serve_app
from tests.browser import browser, page  # noqa: F401
from tests.inspector.sample_agent import create_agent
from tests.interop.conftest import peer_key, start_server  # noqa: F401

FINAL_CONNECTION_STATE = re.compile("connected|failed")


class InspectorDriver:
    """Starts agents and an inspector on loopback, and operates the page as a user does."""

    def __init__(self, tab, stack):
        self.page = tab
        self.stack = stack
        self.permits = asyncio.Semaphore(0)
        self.agent = create_agent(self.permits)
        self.server = None
        self.message_box = tab.get_by_label("Message", exact=True)
        self.article = tab.locator("article:visible").last

    async def start_app(self, app):
        return await self.stack.enter_async_context(serve_app(app))

    async def start_agent(self, **settings):
        self.server = A2AServer(self.agent, **{"limits": Limits(shutdown_grace=0), **settings})
        return await self.start_app(self.server.mount(web.Application()))

    async def open_page(self, url, *, server=None, limits=None, **settings):
        limits = InspectorLimits(**{"disconnect_duration": 0, **(limits or {})})
        connection_settings = url and ConnectionSettings(url=url, **settings)
        inspector = serve_inspector(connection_settings, server=server, limits=limits)
        await self.page.goto(await self.stack.enter_async_context(inspector))
        if url:
            await expect(self.page.locator("#connection-state")).to_have_attribute("data-state", FINAL_CONNECTION_STATE)

    async def open_sample_agent(self):
        url = await self.start_agent()
        await self.open_page(url)
        return url

    async def select_skill(self, skill):
        await self.page.get_by_label("Skill", exact=True).select_option(skill)

    async def send_message(self, text, skill=None):
        if skill:
            await self.select_skill(skill)
        await self.message_box.fill(text)
        await self.message_box.press("Enter")
        await expect(self.message_box).to_have_value("")

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def wait_for_state(self, state):
        await expect(self.article).to_have_attribute("data-state", state)

    async def wait_for_answer(self, *texts):
        await expect(self.article.locator(".answer")).to_have_text(list(texts))


@pytest_asyncio.fixture(loop_scope="session")
async def driver(page):  # noqa: F811
    async with AsyncExitStack() as stack:
        yield InspectorDriver(page, stack)
        await page.close()
