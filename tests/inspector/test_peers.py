"""The page in Chromium against other implementations. tests/interop/peers/hosting.py describes their agents."""

import json

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import expect

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest.mark.parametrize("protocol", ["1.0", "rest"])
async def test_sdk_server(driver, start_server, protocol):
    page = driver.page
    base_url = start_server("sdk_server")
    await driver.open_page(f"{base_url}/private", auth_token="secret", protocol=protocol)
    await expect(page.locator("#agent h2")).to_contain_text("Extended peer")

    await driver.send_message("hold")
    await driver.wait_for_answer("one")
    await driver.get_button("Cut connection").click()
    await expect(page.locator("#events")).to_contain_text("aborted the connection")
    await driver.message_box.fill("a draft")
    await page.reload()
    await driver.wait_for_answer("one")
    await expect(driver.message_box).to_have_value("a draft")
    task_id = await page.locator("#task-id").text_content()
    async with aiohttp.request("POST", f"{base_url}/release/{task_id}", raise_for_status=True):
        await driver.wait_for_answer("one two")
    await expect(page.locator("#resume-check")).to_contain_text("Output recovered")

    await driver.send_message("ask")
    await driver.wait_for_state("input-required")
    await driver.send_message("blue")
    await driver.wait_for_answer("before", "Which?", "got blue")
    await driver.wait_for_state("completed")
    await driver.send_message("reply")
    await driver.wait_for_answer("directly")
    await page.locator("#file-input").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"content"})
    await driver.send_message("echo")
    await driver.wait_for_state("completed")
    await driver.get_button("Preview a.txt").nth(1).click()
    await expect(driver.article.locator(".preview pre")).to_have_text("content")
    await driver.send_message("hold")
    await driver.wait_for_answer("one")
    await driver.get_button("Cancel").click()
    await driver.wait_for_state("canceled")

    await driver.get_button("Requests").click()
    await page.locator(".exchange summary").first.click()
    await expect(page.locator(".frame").first).to_contain_text("TASK_STATE_SUBMITTED")
    await driver.get_button("Tasks").click()
    await expect(page.locator("#task-list b")).to_contain_text(["hold", "echo", "ask", "hold"])


async def test_replacement_overwrites_the_earlier_text(driver):
    def build_update(text, **fields):
        return {"artifactUpdate": {"taskId": "t", "artifact": {"artifactId": "a", "parts": [{"text": text}]}, **fields}}

    final_task = {
        "id": "t",
        "status": {"state": "completed"},
        "artifacts": [{"artifactId": "a", "parts": [{"text": "final"}]}],
    }

    async def handle_request(request):
        if (await request.json())["method"] == "GetTask":
            return web.json_response({"jsonrpc": "2.0", "id": 1, "result": final_task})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        draft_events = [{"task": {"id": "t", "status": {"state": "working"}}}, build_update("dra")]
        final_events = [build_update("final"), {"statusUpdate": {"taskId": "t", "status": {"state": "completed"}}}]
        for event in [*draft_events, build_update("ft", append=True), *final_events]:
            if event is final_events[0]:
                await driver.permits.acquire()
            await response.write(f"data: {json.dumps({'jsonrpc': '2.0', 'id': 1, 'result': event})}\n\n".encode())
        return response

    app = web.Application()
    app.router.add_post("/", handle_request)
    url = await driver.start_app(app)
    await driver.open_page(url, protocol="1.0", endpoint=url)
    await driver.send_message("go")
    await driver.wait_for_answer("draft")
    driver.permits.release()
    await driver.wait_for_answer("final")
    await expect(driver.page.locator("[data-kind=replace]")).to_have_count(1)
