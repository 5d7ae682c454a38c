import asyncio
import importlib
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import pytest_asyncio

from a2a_async.testing import FlakyProxy, serve_app
from tests.browser import browser, page  # noqa: F401

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples/chat"


@pytest.fixture
def example_module(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE_DIRECTORY)
    return importlib.import_module("server")


class ChatDriver:
    """The example on loopback, and a browser tab. The agent streams only the words that `release_words` allows."""

    def __init__(self, example_module, tab, stack, directory):
        self.page = tab
        self.stack = stack
        self.notes_directory = directory
        self.document = directory / "guide.md"
        self.word_permits = asyncio.Semaphore(0)
        self._example = example_module
        self._assistant = example_module.Assistant([self.document], directory, self._wait_for_permit)

    async def _wait_for_permit(self, event):
        if isinstance(event, self._example.Token):
            await self.word_permits.acquire()

    def release_words(self, word_count=1000):
        for _ in range(word_count):
            self.word_permits.release()

    def create_app(self, agent=None):
        return self._example.create_app(agent or self._example.create_agent(self._assistant))

    async def start_server(self, agent=None):
        return await self.stack.enter_async_context(serve_app(self.create_app(agent)))

    async def start_proxied_server(self):
        return await self.stack.enter_async_context(FlakyProxy(await self.start_server()))

    async def send_question(self, question):
        await self.page.get_by_label("Your question").fill(question)
        await self.get_button("Send").click()

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def wait_for_text(self, selector, text):
        """Wait until the last match of `selector` has exactly `text`, including its whitespace."""
        script = "([selector, text]) => [...document.querySelectorAll(selector)].at(-1)?.textContent === text"
        try:
            await self.page.wait_for_function(script, arg=[selector, text])
        finally:
            assert (await self.page.locator(selector).all_text_contents())[-1:] == [text]


@pytest_asyncio.fixture(loop_scope="session")
async def chat_driver(page, example_module, tmp_path):  # noqa: F811
    async with AsyncExitStack() as stack:
        chat_driver = ChatDriver(example_module, page, stack, tmp_path)
        yield chat_driver
        chat_driver.release_words()  # Otherwise shutdown would wait out the grace period for a blocked turn.
        await page.close()
