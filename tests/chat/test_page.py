"""examples/chat in headless Chromium."""

import asyncio
import re
import shutil

import pytest
from playwright.async_api import expect

from a2a_async import A2AClient, Agent, InputRequired
from tests.support import find_free_port, require_dependency

pytestmark = pytest.mark.asyncio(loop_scope="session")

PASSAGE = "Otters hold hands while they sleep, so that none drifts off: 獭 🦦 " + " ".join(map(str, range(30)))
ANSWER = f"This is what the documents say:\n\n{PASSAGE} (guide.md)"
THOUGHT = "Rare words say most about a question, so I will weigh by those."


def get_answer_prefix(word_count):
    return "".join(re.findall(r"\s*\S+", ANSWER)[:word_count])


async def start_answer(chat_driver, url, word_count=12):
    """Ask, and leave the agent waiting in the middle of its answer."""
    chat_driver.document.write_text(f"# Guide\n\n{PASSAGE}\n\n{'Beavers build dams. ' * 5}", encoding="utf-8")
    await chat_driver.page.goto(url)
    await chat_driver.send_question("otters")
    chat_driver.release_words(word_count)
    await chat_driver.wait_for_text(".answer", get_answer_prefix(word_count))


async def wait_for_approval_request(chat_driver):
    await expect(chat_driver.page.get_by_role("alertdialog")).to_contain_text("Save this answer as a note?")
    await chat_driver.wait_for_text(".answer", ANSWER)
    await chat_driver.wait_for_text(".thinking p", THOUGHT)
    assert await chat_driver.page.locator(".tools b").all_text_contents() == ["search_documents", "save_note"]


async def get_plan_states(chat_driver):
    return await chat_driver.page.locator(".plan li").evaluate_all("items => items.map(item => item.dataset.state)")


async def test_page_shows_activity_and_approval_resumes_the_task(chat_driver):
    await start_answer(chat_driver, await chat_driver.start_server())
    assert await get_plan_states(chat_driver) == ["completed", "in_progress", "pending"]
    assert await chat_driver.page.locator("progress").get_attribute("value") == "47"
    await chat_driver.wait_for_text(".tool", 'search_documents{"query": "otters"}Done')
    await chat_driver.wait_for_text("#connection", "Live")
    chat_driver.release_words()
    await wait_for_approval_request(chat_driver)
    assert list(chat_driver.notes_directory.glob("note-*")) == []

    await chat_driver.get_button("Approve").click()
    await chat_driver.wait_for_text(".status", "Completed")
    [note] = chat_driver.notes_directory.glob("note-*")
    assert note.read_text(encoding="utf-8") == ANSWER
    await chat_driver.wait_for_text(".answer", f"{ANSWER}\n\nSaved as {note}.")
    await chat_driver.wait_for_text("#connection", "Idle")
    assert (await get_plan_states(chat_driver), await chat_driver.page.get_by_role("alertdialog").count()) == (
        ["completed"] * 3,
        0,
    )


async def send_ambiguous_answer(chat_driver, url):
    """Have another client give an answer that makes the task ask again."""
    await expect(chat_driver.page.get_by_role("alertdialog")).to_be_visible(timeout=20_000)
    task_id = await chat_driver.page.evaluate("JSON.parse(sessionStorage.exchanges)[0].id")
    async with A2AClient() as client:
        task = await client.run_task(f"{url}/agent", "perhaps", task_id=task_id)
    await chat_driver.wait_for_text("#hint", task.status.text)


async def test_a_question_that_is_asked_again_can_be_approved(chat_driver):
    await start_answer(chat_driver, url := await chat_driver.start_server())
    chat_driver.release_words()
    await send_ambiguous_answer(chat_driver, url)
    await chat_driver.get_button("Approve").click()
    await chat_driver.wait_for_text(".status", "Completed")


async def test_deny_saves_nothing_and_the_chat_continues(chat_driver):
    await start_answer(chat_driver, await chat_driver.start_server())
    chat_driver.release_words()
    await chat_driver.get_button("Deny").click()
    await chat_driver.wait_for_text(".tools .result", "Denied")
    await chat_driver.send_question("zebras")
    await chat_driver.wait_for_text(".answer", "The documents say nothing about “zebras”.")
    await chat_driver.wait_for_text(".status", "Completed")
    await chat_driver.page.reload()
    assert await chat_driver.page.locator(".answer").first.text_content() == f"{ANSWER}\n\nNothing was saved."
    assert list(chat_driver.notes_directory.glob("note-*")) == []


async def test_disconnect_loses_and_repeats_nothing(chat_driver):
    proxy = await chat_driver.start_proxied_server()
    await start_answer(chat_driver, proxy.url)
    async with chat_driver.page.expect_request("**/stream") as reconnection:
        proxy.cut()
        chat_driver.release_words(10)
        await chat_driver.wait_for_text("#connection", "Reconnecting")
    assert await (await reconnection.value).header_value("Last-Event-ID")
    await chat_driver.wait_for_text(".answer", get_answer_prefix(22))
    await chat_driver.wait_for_text("#connection", "Live")
    chat_driver.release_words()
    await wait_for_approval_request(chat_driver)


async def test_page_recovers_from_a_proxy_error(chat_driver):
    proxy = await chat_driver.start_proxied_server()
    await start_answer(chat_driver, proxy.url)
    async with chat_driver.page.expect_response(lambda response: response.status == 503):
        proxy.down = True
        proxy.cut()
        chat_driver.release_words()
    proxy.down = False
    await wait_for_approval_request(chat_driver)


async def test_a_reload_gives_the_exact_text_once_at_every_stage(chat_driver):
    await start_answer(chat_driver, await chat_driver.start_server())
    await chat_driver.page.reload()
    await chat_driver.wait_for_text(".answer", get_answer_prefix(12))
    chat_driver.release_words(len(ANSWER.split()) - 12)
    await wait_for_approval_request(chat_driver)

    await chat_driver.page.reload()
    await wait_for_approval_request(chat_driver)
    await chat_driver.get_button("Deny").click()
    chat_driver.release_words(1)
    await chat_driver.wait_for_text(".answer", f"{ANSWER}\n\nNothing")

    await chat_driver.page.reload()
    await chat_driver.wait_for_text("#connection", "Live")
    chat_driver.release_words()
    await chat_driver.wait_for_text(".status", "Completed")
    await chat_driver.wait_for_text(".answer", f"{ANSWER}\n\nNothing was saved.")
    await chat_driver.wait_for_text(".thinking p", THOUGHT)
    assert await chat_driver.page.locator(".tools .result").all_text_contents() == ["Done", "Denied"]


@pytest.mark.parametrize("paused", [False, True], ids=["working", "paused"])
async def test_cancel(chat_driver, paused):
    await start_answer(chat_driver, await chat_driver.start_server())
    if paused:
        chat_driver.release_words()
        await wait_for_approval_request(chat_driver)
    await chat_driver.get_button("Cancel").click()
    await chat_driver.wait_for_text(".status", "Canceled")
    await chat_driver.wait_for_text(".answer", ANSWER if paused else get_answer_prefix(12))
    await expect(chat_driver.page.get_by_role("alertdialog")).to_be_hidden()
    await expect(chat_driver.get_button("Cancel")).to_be_disabled()
    expected_states = ["completed", "completed", "stopped"] if paused else ["completed", "stopped", "skipped"]
    assert await get_plan_states(chat_driver) == expected_states
    await chat_driver.wait_for_text(".tools .result", "Stopped" if paused else "Done")


async def test_markup_from_the_agent_shows_as_text(chat_driver):
    markup = "<img src=x onerror=\"document.title='ran'\"><i>&amp;</i>"
    agent = Agent("Marker", "Puts markup in every field")

    @agent.skill
    async def emit_markup(task):
        """Mark up."""
        call = {"id": markup, "name": markup, "input": markup}
        await task.write(markup)
        await task.emit("THINKING_START", {"content": markup})
        await task.emit("TOOL_CALL_START", {"toolCallId": markup, "toolName": markup})
        await task.emit("TOOL_CALL_DELTA", {"toolCallId": markup, "delta": markup})
        await task.emit("PLAN_UPDATE", {"tasks": [{"id": markup, "subject": markup, "state": markup}]})
        await task.emit("HITL_CONFIRM", {"hint": markup, "toolCalls": [call]})
        await task.progress(markup)
        await chat_driver.word_permits.acquire()
        return InputRequired(markup)

    await chat_driver.page.goto(await chat_driver.start_server(agent))
    await chat_driver.send_question(markup)
    await chat_driver.wait_for_text(".status", markup)
    chat_driver.release_words()
    await expect(chat_driver.page.get_by_role("alertdialog")).to_be_visible()
    selectors = ".prompt", ".answer", ".thinking p", ".tools b", ".tools .input", ".plan li", "#hint", "#calls b"
    for selector in selectors:
        await chat_driver.wait_for_text(selector, markup)
    assert (await chat_driver.page.locator("img, i").count(), await chat_driver.page.title()) == (0, "Docs assistant")


async def test_reload_after_a_restart_keeps_the_answer_and_a_failure_is_shown(chat_driver):
    proxy = await chat_driver.start_proxied_server()
    await start_answer(chat_driver, proxy.url)
    restarted_url = await chat_driver.start_server()

    async def forward_to_restarted_server(route):
        await route.continue_(url=route.request.url.replace(proxy.url, restarted_url))

    await chat_driver.page.route("**/agent/**", forward_to_restarted_server)
    await chat_driver.page.reload()
    await chat_driver.wait_for_text("article .error", "The server no longer has this task.")
    await chat_driver.wait_for_text(".answer", get_answer_prefix(12))
    chat_driver.document.unlink()
    await chat_driver.send_question("otters")
    await chat_driver.wait_for_text("article .error", "The agent failed while working on this task")


async def test_unsent_question_is_kept_and_the_notice_clears(chat_driver):
    proxy = await chat_driver.start_proxied_server()
    await chat_driver.page.goto(proxy.url)
    proxy.down = True
    proxy.cut()
    await chat_driver.send_question("otters")
    await expect(chat_driver.page.get_by_role("alert")).to_contain_text("Your question was not sent: the server is not")
    assert await chat_driver.page.get_by_label("Your question").input_value() == "otters"
    proxy.down = False
    await chat_driver.get_button("Send").click()
    await chat_driver.wait_for_text(".prompt", "otters")
    await chat_driver.wait_for_text("#notice", "")


async def test_double_clicks_act_once(chat_driver):
    chat_driver.document.write_text(PASSAGE, encoding="utf-8")
    await chat_driver.page.goto(await chat_driver.start_server())
    question = chat_driver.page.get_by_label("Your question")
    await question.fill("otters")
    await chat_driver.get_button("Send").hover()
    await chat_driver.page.mouse.down()
    await chat_driver.page.mouse.up()
    await chat_driver.wait_for_text("#connection", "Live")
    await chat_driver.page.mouse.down(click_count=2)
    await chat_driver.page.mouse.up(click_count=2)
    chat_driver.release_words(3)
    await chat_driver.wait_for_text(".answer", get_answer_prefix(3))

    await question.fill("a draft")
    await chat_driver.get_button("Cancel").click()
    await chat_driver.wait_for_text(".status", "Canceled")
    await chat_driver.page.mouse.down(click_count=2)
    await chat_driver.page.mouse.up(click_count=2)
    await chat_driver.page.reload()
    await expect(question).to_have_value("a draft")
    await expect(chat_driver.page.locator("article")).to_have_count(1)


async def test_enter_explains_why_it_sends_nothing_and_the_dialog_takes_focus(chat_driver):
    await start_answer(chat_driver, await chat_driver.start_server())
    question = chat_driver.page.get_by_label("Your question")
    await question.fill("next")
    await question.press("Enter")
    await expect(chat_driver.page.get_by_role("alert")).to_contain_text("Wait for the answer")
    chat_driver.release_words()
    await expect(chat_driver.page.get_by_role("alertdialog", name="Save this answer as a note?")).to_be_focused()
    await question.press("Enter")
    await expect(chat_driver.page.get_by_role("alert")).to_contain_text("Approve or deny the request")
    await chat_driver.page.set_viewport_size({"width": 375, "height": 667})
    for name in ("Approve", "Deny", "Cancel", "Send"):
        assert (await chat_driver.get_button(name).bounding_box())["height"] >= 44


async def test_tool_arguments_show_non_ascii_text(chat_driver):
    chat_driver.document.write_text(PASSAGE, encoding="utf-8")
    await chat_driver.page.goto(await chat_driver.start_server())
    await chat_driver.send_question("été 獭")
    await chat_driver.wait_for_text(".tools .input", '{"query": "été 獭"}')


async def test_approval_while_reconnecting_keeps_the_history(chat_driver):
    proxy = await chat_driver.start_proxied_server()
    await start_answer(chat_driver, proxy.url)
    chat_driver.release_words()
    await wait_for_approval_request(chat_driver)
    await chat_driver.page.route("**/stream", lambda route: route.fulfill(status=502))
    async with chat_driver.page.expect_response("**/stream"):
        proxy.cut()

    async def drop_response(route):
        await route.fetch()
        await route.abort()

    await chat_driver.page.route("**/tasks", drop_response, times=1)
    await chat_driver.get_button("Approve").click()
    await expect(chat_driver.page.get_by_role("alertdialog")).to_be_hidden()
    await chat_driver.wait_for_text("#notice", "")
    await chat_driver.page.unroute("**/stream")
    await chat_driver.wait_for_text(".status", "Completed")
    await chat_driver.wait_for_text(".thinking p", THOUGHT)
    assert await chat_driver.page.locator(".tools .result").all_text_contents() == ["Done", "Done"]


async def test_stalled_stream_and_hung_post_time_out(chat_driver):
    await chat_driver.page.clock.install()
    stalled_routes = []
    for pattern in ("**/tasks", "**/stream"):
        await chat_driver.page.route(pattern, lambda route: stalled_routes.append(route), times=1)
    chat_driver.document.write_text(PASSAGE, encoding="utf-8")
    chat_driver.release_words(3)
    await chat_driver.page.goto(await chat_driver.start_server())
    async with chat_driver.page.expect_request("**/tasks"):
        await chat_driver.send_question("otters")
    async with chat_driver.page.expect_request("**/stream"):
        await chat_driver.page.clock.fast_forward(10_000)
    await chat_driver.page.clock.fast_forward(10_000)
    await chat_driver.wait_for_text(".answer", get_answer_prefix(3))
    for route in stalled_routes:
        await route.abort()


NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server {{ listen 127.0.0.1:{port}; location /chat/ {{ proxy_pass {url}/; }} }}
}}
"""


async def test_nginx_with_default_settings_does_not_buffer_the_stream(chat_driver, tmp_path):
    path = require_dependency(shutil.which("nginx") or shutil.which("/usr/sbin/nginx"), "nginx")
    url = await chat_driver.start_server()
    port = find_free_port()
    (tmp_path / "nginx.conf").write_text(NGINX_CONFIG.format(port=port, url=url))
    nginx = await asyncio.create_subprocess_exec(path, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr")
    chat_driver.stack.push_async_callback(nginx.wait)
    chat_driver.stack.callback(nginx.terminate)
    while nginx.returncode is None and not (tmp_path / "nginx.pid").exists():  # written once it listens
        await asyncio.sleep(0.01)
    await start_answer(chat_driver, f"http://127.0.0.1:{port}/chat/", word_count=1)
    for word_count in range(2, 8):
        chat_driver.release_words(1)
        await chat_driver.wait_for_text(".answer", get_answer_prefix(word_count))
    chat_driver.release_words()
    await chat_driver.get_button("Approve").click()
    await chat_driver.wait_for_text(".status", "Completed")


async def test_the_same_page_runs_an_agentscope_agent(chat_driver):
    from agentscope.tool import FunctionTool, TaskCreate

    from a2a_async.integrations.agentscope import run_agent
    from tests.integrations.agentscope_model import ScriptedModel, build_call, build_thinking, create_agent

    def deploy(build: str):
        return "live"

    model = ScriptedModel(
        [build_thinking("Plan first."), build_call("p", "TaskCreate", subject="Deploy", description="")],
        ["Deploying. ", build_call("c", "deploy", build="7")],
        ["It is live."],
    )
    agent = Agent("Friday", "Ships builds")

    @agent.skill
    async def ship(task):
        """Ship."""
        tools = TaskCreate(), FunctionTool(deploy)
        return await run_agent(task, create_agent(model, *tools, hints=True))

    await chat_driver.page.goto(url := await chat_driver.start_server(agent))
    await chat_driver.send_question("Ship it")
    await chat_driver.wait_for_text("dialog > div", 'Allow deploy?deploy{"build": "7"}')
    await send_ambiguous_answer(chat_driver, url)
    await chat_driver.get_button("Approve").click()
    await chat_driver.wait_for_text(".answer", "Deploying. It is live.")
    await chat_driver.wait_for_text(".thinking p", "Plan first.")
    await chat_driver.wait_for_text(".plan", "Deploy")
    assert await chat_driver.page.locator(".tools .result").all_text_contents() == ["Done", "Done"]
