"""The chat, in Chromium, against the a2a_async server."""

import json

import pytest
from aiohttp import web
from playwright.async_api import expect

from a2a_async import InputRequired
from tests.inspector.sample_agent import SVG_WITH_SCRIPT, Address

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_chunks_merge_into_markdown_and_turns_share_a_context(driver):
    @driver.agent.skill
    async def get_context(task):
        return task.context_id

    await driver.open_sample_agent()
    await driver.send_message("go", "stream")
    await driver.wait_for_answer("one **tw")
    await expect(driver.article.locator(".status")).to_contain_text("halfway")
    await expect(driver.article.get_by_role("progressbar")).to_have_attribute("value", "50")
    driver.permits.release()
    await driver.wait_for_state("completed")
    assert await driver.article.locator(".markdown p").inner_html() == "one <strong>two</strong> three"

    context_ids = []
    for article_count in (2, 3, 1):
        if article_count == 1:
            await driver.get_button("New chat").click()
        await driver.send_message("which?", "get_context")
        await expect(driver.page.locator("article:visible[data-state=completed]")).to_have_count(article_count)
        context_ids.append(await driver.article.locator(".answer").text_content())
    assert context_ids[0] == context_ids[1] != context_ids[2]


async def test_question_is_answered_in_place_and_a_failure_is_shown(driver):
    await driver.open_sample_agent()
    await driver.send_message("go", "ask")
    await driver.page.get_by_label("Your answer").fill("blue")
    await driver.get_button("Answer").dblclick()
    await driver.wait_for_answer("Which color?", "got blue")
    await expect(driver.article.locator(".user p")).to_have_text(["go", "blue"])
    await driver.wait_for_state("completed")
    await driver.send_message("go", "fail")
    await expect(driver.article.locator(".error")).to_have_text("<b>No luck</b>")


async def test_thinking_plan_and_tool_calls_are_shown_and_approved_one_by_one(driver):
    await driver.open_sample_agent()
    await driver.send_message("go", "deploy")
    await expect(driver.page.get_by_role("form", name="Approval required")).to_be_focused()
    await expect(driver.article.locator(".thinking .markdown")).to_have_text("Plan first.")
    await expect(driver.article.locator(".plan li")).to_have_attribute("data-state", "in_progress")
    await expect(driver.article.locator(".tool code")).to_have_text(['{"region": "eu"}', '{"region": "us"}'])
    await driver.page.get_by_role("checkbox", name='"us"').uncheck()
    await driver.get_button("Approve selected").click()
    await expect(driver.article.locator(".tool .state")).to_have_text(["done", "denied"])
    await driver.wait_for_answer("Allow deploy?", "Finished")


async def test_typed_skill_has_a_form_whose_values_survive_a_reload(driver):
    page = driver.page
    await driver.open_sample_agent()
    await driver.select_skill("order")
    await page.get_by_label("id", exact=True).fill(str(2**60 + 1))
    await page.get_by_label("size").select_option("large")
    await page.get_by_label("gift").select_option("true")
    await page.get_by_label("note").fill("<fragile>")
    await page.get_by_label("city").fill("Zürich")
    await page.get_by_label("tags").fill("[1]")
    await page.reload()
    await expect(page.get_by_label("city")).to_have_value("Zürich")
    await driver.get_button("Send").click()
    await expect(page.locator("#composer-error")).to_contain_text("tags[0]")
    await page.get_by_label("tags").fill('["a"]')
    await driver.get_button("Send").click()
    await driver.wait_for_state("completed")
    result = json.loads(await driver.article.locator(".data:not(.from-user) pre").text_content())
    assert result == {
        "id": 2**60 + 1,
        "size": "large",
        "address": {"city": "Zürich"},
        "gift": True,
        "note": "<fragile>",
        "tags": ["a"],
    }


@pytest.mark.parametrize(("skill", "state"), [("stream", "working"), ("ask", "input-required")])
async def test_cancel_keeps_the_draft(driver, skill, state):
    await driver.open_sample_agent()
    await driver.send_message("go", skill)
    await driver.wait_for_state(state)
    await driver.message_box.fill("a draft")
    await driver.get_button("Cancel").dblclick()
    await driver.wait_for_state("canceled")
    await expect(driver.message_box).to_have_value("a draft")
    await expect(driver.page.locator("article")).to_have_count(1)


async def test_steering_reaches_a_steerable_skill_and_another_keeps_the_draft(driver):
    @driver.agent.skill(steerable=True)
    async def steer(task):
        await task.write("waiting")
        await task.write(f"got {(await task.wait_for_message()).text}")

    await driver.open_sample_agent()
    await driver.send_message("go", "steer")
    await driver.wait_for_answer("waiting")
    await driver.send_message("left")
    await driver.wait_for_answer("waiting", "got left")
    await expect(driver.article.locator(".user p")).to_have_text(["go", "left"])
    await driver.wait_for_state("completed")

    await driver.send_message("go", "stream")
    await driver.wait_for_answer("one **tw")
    await driver.message_box.fill("right")
    await driver.message_box.press("Enter")
    await expect(driver.page.locator("#composer-error")).not_to_be_empty()
    await expect(driver.article.locator(".undelivered")).to_be_visible()
    await expect(driver.message_box).to_have_value("right")


async def download_file(driver, filename):
    async with driver.page.expect_download() as download_info:
        await driver.get_button(f"Download {filename}").last.click()
    download = await download_info.value
    assert download.suggested_filename == filename
    return (await download.path()).read_bytes()


@pytest.mark.parametrize("size", [256, 2**21], ids=["inline", "uploaded"])
async def test_attachment_survives_a_reload_and_downloads_unchanged(driver, tmp_path, size):
    content = bytes(range(256)) * (size // 256)
    await driver.open_page(await driver.start_agent(files=tmp_path.as_uri()))
    async with driver.page.expect_file_chooser() as chooser:
        await driver.get_button("Attach").click()
    await (await chooser.value).set_files({"name": "été.bin", "mimeType": "application/x-raw", "buffer": content})
    await expect(driver.get_button("Remove été.bin")).to_be_visible()
    await driver.page.reload()
    await driver.send_message("a file", "echo")
    await driver.wait_for_state("completed")
    await expect(driver.article.locator(".file")).to_have_count(2)
    assert ("/a2a-files/" in await driver.article.locator(".file").last.text_content()) == (size > 256)
    assert await download_file(driver, "été.bin") == content


@pytest.mark.parametrize("event_type", ["paste", "drop"])
async def test_pasted_and_dropped_files_are_sent(driver, event_type):
    await driver.open_sample_agent()
    await driver.message_box.evaluate(
        """(element, type) => {
            const data = new DataTransfer();
            for (const name of ["a.bin", "b.bin"]) data.items.add(new File([`content of ${name}`], name));
            const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
            element.dispatchEvent(new (type === "paste" ? ClipboardEvent : DragEvent)(type, options));
        }""",
        event_type,
    )
    await driver.send_message("two files", "echo")
    await driver.wait_for_state("completed")
    for name in ("a.bin", "b.bin"):
        assert await download_file(driver, name) == f"content of {name}".encode()


async def test_files_preview_without_running_and_a_remote_one_waits_for_a_click(driver):
    authorization_headers = []

    async def get_file(request):
        authorization_headers.append(request.headers.get("Authorization"))
        return web.Response(text="remote text")

    app = web.Application()
    app.router.add_get("/file", get_file)
    file_url = f"{await driver.start_app(app)}/file"
    await driver.open_page(await driver.start_agent(), auth_token="secret-token")
    await driver.send_message(file_url, "files")
    await expect(driver.page.get_by_alt_text("chart.svg")).to_have_js_property("naturalWidth", 7)
    await driver.get_button("Preview page.html").click()
    await expect(driver.article.locator(".preview pre")).to_have_text("<script>top.hacked = 1</script>")
    assert await download_file(driver, "chart.svg") == SVG_WITH_SCRIPT
    assert authorization_headers == []
    await driver.get_button("Preview remote.txt").click()
    await expect(driver.article.locator(".preview pre").last).to_have_text("remote text")
    assert authorization_headers == [None]
    assert await driver.page.evaluate("window.hacked") is None


async def test_typed_question_has_a_form(driver):
    @driver.agent.skill(durable=True)
    async def ship(task):
        first_address = await task.request_input("From where?", Address)
        second_address = await task.request_input("To where?", Address)
        return f"{first_address.city} to {second_address.city}"

    await driver.open_sample_agent()
    await driver.send_message("go", "ship")
    for question, city in [("From where?", "Oslo"), ("To where?", "Lima")]:
        await expect(driver.article.locator(".answer").last).to_have_text(question)
        await expect(driver.page.get_by_label("city")).to_have_value("")
        await driver.page.get_by_label("city").fill(city)
        await driver.get_button("Answer").click()
    await driver.wait_for_answer("From where?", "To where?", "Oslo to Lima")


async def test_external_tool_results_are_entered_by_call(driver):
    @driver.agent.skill
    async def look_up(task):
        if task.saved:
            return task.message.data["results"]["c1"]
        task.saved["asked"] = True
        await task.emit("EXTERNAL_CALL", {"toolCalls": [{"id": "c1", "name": "get_weather", "input": "{}"}]})
        return InputRequired("Run it")

    await driver.open_sample_agent()
    await driver.send_message("go", "look_up")
    await driver.page.get_by_label("get_weather").fill("sunny")
    await driver.get_button("Answer").click()
    await driver.wait_for_answer("Run it", "sunny")
