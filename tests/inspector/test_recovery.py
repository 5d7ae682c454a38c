"""Reloads, stalls, restarts and very long streams, in Chromium."""

import asyncio

import pytest
from aiohttp import web
from playwright.async_api import expect

from a2a_async import A2AServer, Limits
from a2a_async.testing import FlakyProxy, serve_app
from tests.support import find_free_port

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_restart_of_the_agent_keeps_the_answer_and_the_draft(driver):
    port = find_free_port()

    def start_agent():
        server = A2AServer(driver.agent, limits=Limits(shutdown_grace=0))
        return serve_app(server.mount(web.Application()), port=port)

    proxy = await driver.stack.enter_async_context(FlakyProxy(f"http://127.0.0.1:{port}"))
    async with start_agent():
        await driver.open_page(proxy.url)
        await driver.send_message("go", "stream")
        await driver.wait_for_answer("one **tw")
        await driver.message_box.fill("a draft")
        proxy.down = True
        proxy.cut()
        await driver.wait_for_state("reconnecting")
    await driver.stack.enter_async_context(start_agent())
    proxy.down = False
    await driver.wait_for_state("interrupted")
    await driver.page.reload()
    await driver.wait_for_answer("one **tw")
    await expect(driver.article.locator("div.error")).to_be_visible()
    await expect(driver.message_box).to_have_value("a draft")
    await driver.select_skill("echo")
    await driver.get_button("Send").click()
    await driver.wait_for_answer("a draft")


async def test_message_to_an_agent_that_is_down_stays_in_the_draft(driver):
    async with serve_app(A2AServer(driver.agent).mount(web.Application())) as url:
        await driver.open_page(url)
    await driver.message_box.fill("a draft")
    await driver.get_button("Send").click()
    await expect(driver.page.locator("#composer-error")).to_contain_text("Cannot connect")
    await expect(driver.message_box).to_have_value("a draft")


async def test_stalled_stream_from_the_agent_is_resumed(driver):
    stalled = asyncio.Event()
    url = await driver.start_agent(limits=Limits(heartbeat=0.1, shutdown_grace=0))
    proxy = FlakyProxy(url, faults=("stall",), cut_after=(20_000, 20_000), on_cut=lambda _: stalled.set())
    await driver.stack.enter_async_context(proxy)
    await driver.open_page(proxy.url, limits={"idle_timeout": 0.5})
    driver.permits.release()
    await driver.send_message("150", "flood")
    await driver.wait_for_state("completed")
    await driver.wait_for_answer(" ".join(map(str, range(150))))
    assert stalled.is_set()


async def test_lost_response_from_the_inspector_sends_the_message_once(driver):
    async def drop_response(route):
        await route.fetch()
        await route.abort()

    await driver.open_sample_agent()
    await driver.page.route("**/api/messages*", drop_response, times=1)
    await driver.select_skill("echo")
    await driver.message_box.fill("once")
    await driver.message_box.press("Enter")
    await expect(driver.page.locator("#composer-error")).to_contain_text("not responding")
    await driver.page.reload()
    await driver.message_box.press("Enter")
    await expect(driver.message_box).to_have_value("")
    await expect(driver.page.locator(".user p")).to_have_text(["once"])


async def test_100_000_events_keep_the_page_small_and_usable(driver):
    page = driver.page
    await driver.open_sample_agent()
    await driver.send_message("100000", "flood")
    await driver.message_box.press_sequentially("typed meanwhile")
    await expect(page.locator(".event-summary").last).to_have_text('"99999 "')
    await expect(driver.article.locator(".markdown > div").last).to_contain_text("99999")
    assert (await driver.article.locator(".answer").text_content()).split() == list(map(str, range(100_000)))
    assert await page.locator("*").count() < 1500
    await expect(driver.message_box).to_have_value("typed meanwhile")
    await driver.get_button("First").click()
    await expect(page.locator(".event-kind").first).to_have_text("sent")
    await driver.get_button("Next").click()
    await expect(page.locator("#event-pager")).to_contain_text("101\N{EN DASH}200 of 100,00")
