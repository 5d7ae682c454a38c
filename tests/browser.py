"""Headless Chromium for the tests of web pages. Its tests run on the session's event loop, to share one browser."""

import asyncio
import shutil

import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.support import require_dependency

TIMEOUT_MS = 60_000
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]

expect.set_options(timeout=TIMEOUT_MS)


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    path = require_dependency(shutil.which("chromium"), "chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        yield browser
        await browser.close()


@pytest_asyncio.fixture(loop_scope="session")
async def page(browser):
    """A tab with its own storage. An uncaught JavaScript error or an unresolved route fails the test."""
    errors = []
    page = await browser.new_page(reduced_motion="reduce")
    page.set_default_timeout(TIMEOUT_MS)
    page.on("pageerror", errors.append)
    yield page
    await page.close()
    assert errors == []
    if route_tasks := [task for task in asyncio.all_tasks() if task.get_coro().__name__ == "_on_route"]:
        assert not (await asyncio.wait(route_tasks, timeout=30))[1]
