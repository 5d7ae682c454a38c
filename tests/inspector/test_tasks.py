"""The task list and the details pane, in Chromium."""

import asyncio
import os
import re
import shutil
from itertools import count

import pytest
from aiohttp import web
from playwright.async_api import expect

from a2a_async import A2AClient, A2AServer, BearerAuth, Limits, Retry
from a2a_async.testing import serve_app
from tests.support import find_free_port, require_dependency

pytestmark = pytest.mark.asyncio(loop_scope="session")

TOKEN = "secret-token"


async def test_list_filters_and_opens_finished_and_live_tasks(driver):
    page = driver.page
    url = await driver.start_agent(auth=BearerAuth({TOKEN: "ann"}))
    async with A2AClient(auth_token=TOKEN) as client:
        finished_task = await client.run_task(url, "finished", skill="echo")
        await client.submit_task(url, "live", skill="stream")
    await driver.open_page(url, auth_token=TOKEN)
    await driver.get_button("Tasks").click()
    titles = page.locator("#task-list b")
    await expect(titles).to_have_text(["live", "finished"])
    await page.get_by_label("Search").fill("FINI")
    await expect(titles).to_have_text(["finished"])
    await titles.click()
    await driver.wait_for_answer("finished")
    await expect(page.locator("#task-id")).to_have_text(finished_task.id)
    await expect(page.locator("#time-to-first-token")).to_have_text("\N{EN DASH}")

    await page.get_by_label("Search").fill("")
    await page.get_by_label("State").select_option("working")
    await expect(titles).to_have_text(["live"])
    await titles.click()
    await driver.wait_for_answer("one **tw")
    driver.permits.release()
    await driver.wait_for_answer("one two three")
    await page.get_by_label("State").select_option("")
    await page.get_by_label("Context id").fill(finished_task.context_id)
    await driver.get_button("Refresh").click()
    await expect(titles).to_have_text(["finished"])
    await page.get_by_label("Task id").fill("missing")
    await driver.get_button("Open").click()
    await expect(page.locator("#task-list-note")).to_contain_text("missing")


@pytest.mark.parametrize("is_local", [True, False])
async def test_agent_without_auth_lists_known_tasks_or_in_process_all(driver, is_local):
    url = await driver.start_agent()
    async with A2AClient() as client:
        other_task = await client.run_task(url, "other", skill="echo")
    await driver.open_page(url, server=driver.server if is_local else None)
    await driver.send_message("mine", "echo")
    await driver.get_button("Tasks").click()
    expected_titles = ["mine", f"echo {other_task.id}"] if is_local else ["mine"]
    await expect(driver.page.locator("#task-list b")).to_have_text(expected_titles)
    await expect(driver.page.locator("#task-list-note")).to_have_text("" if is_local else re.compile("known tasks"))


async def test_timeline_shows_each_event_and_the_metrics(driver):
    page = driver.page
    await driver.open_sample_agent()
    await driver.send_message("go", "stream")
    await driver.wait_for_answer("one **tw")
    driver.permits.release()
    await expect(page.locator(".event-summary").last).to_have_text("completed")
    summaries = ['"go"', "working · 50% · halfway", '"one **tw"', '"o** three"', "completed"]
    await expect(page.locator(".event-summary")).to_contain_text(summaries)
    await expect(page.locator("#event-count")).to_have_text(str(await page.locator("#events li").count()))
    await expect(page.locator("#events time").last).to_have_text(re.compile(r"^\d+\.\d{3} s$"))
    await expect(page.locator("#time-to-first-token")).to_have_text(re.compile(r"^[\d.]+ m?s$"))
    await expect(page.locator("#tokens-per-second")).to_have_text(re.compile(r"^[\d,]+$"))
    await page.locator(".event-summary", has_text="three").click()
    await expect(page.locator("#events pre")).to_contain_text('"append": true')


async def test_raw_traffic_has_no_credentials_and_its_curl_command_runs(driver):
    require_dependency(shutil.which("curl"), "curl")
    page = driver.page
    response_bodies = []

    async def record_response(route):
        response = await route.fetch()
        response_bodies.append(await response.text())
        await route.fulfill(response=response)

    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await page.route(re.compile(r"exchanges|changes\?since=0"), record_response)
    url = await driver.start_agent(auth=BearerAuth({TOKEN: "ann"}))
    await driver.open_page(f"{url}/?key=secret-query", auth_token=TOKEN, headers={"X-Key": "secret-header"})
    await driver.send_message("it's $HOME", "echo")
    await driver.wait_for_state("completed")
    await driver.get_button("Requests").click()
    await page.locator(".exchange summary", has_text="SendStreamingMessage").click()
    await expect(page.locator(".exchange pre").first).to_contain_text("X-Key: [redacted]")
    await expect(page.locator(".frame").last).to_contain_text(re.compile(r"id: .*data: .*TASK_STATE_COMPLETED", re.S))
    await driver.get_button("Copy as curl").click()
    await expect(driver.get_button("Copied")).to_be_visible()
    command = await page.evaluate("navigator.clipboard.readText()")
    await page.reload()
    await driver.wait_for_state("completed")
    storage = await page.evaluate("JSON.stringify([sessionStorage, localStorage, document.cookie])")
    assert "secret" not in command + storage + "".join(response_bodies)

    environment = os.environ | {"AUTHORIZATION": f"Bearer {TOKEN}"}
    process = await asyncio.create_subprocess_shell(command, stdout=asyncio.subprocess.PIPE, env=environment)
    output, _ = await process.communicate()
    assert b"it's $HOME" in output and b"TASK_STATE_COMPLETED" in output


async def test_cut_shows_that_nothing_was_lost(driver):
    page = driver.page
    await driver.open_sample_agent()
    await driver.send_message("go", "stream")
    await driver.wait_for_answer("one **tw")
    await driver.get_button("Cut connection").click()
    await driver.get_button("Requests").click()
    await page.locator(".exchange summary", has_text="SubscribeToTask").click()
    await expect(page.locator(".exchange[open]")).to_contain_text("Last-Event-ID")
    await driver.wait_for_state("working")
    driver.permits.release()
    await expect(page.locator("#resume-check")).to_contain_text("Resumed with nothing lost")
    await driver.wait_for_answer("one two three")


async def test_durable_task_survives_a_restart_and_shows_its_steps(driver, tmp_path):
    attempt_numbers = count(1)

    async def fetch_flakily() -> str:
        if next(attempt_numbers) == 1:
            raise OSError("The first attempt fails")
        return "fetched"

    async def wait_for_permit() -> None:
        await driver.permits.acquire()

    @driver.agent.skill(durable=True)
    async def release(task):
        await task.write(await task.run_step(fetch_flakily, name="fetch", retry=Retry(attempts=2, first_delay=0.01)))
        await task.run_step(wait_for_permit, name="wait")
        await task.write(" and done")

    port = find_free_port()
    settings = {"store": f"sqlite:///{tmp_path}/tasks.db", "limits": Limits(shutdown_grace=0)}
    restarted_server = A2AServer(driver.agent, **settings)
    async with serve_app(A2AServer(driver.agent, **settings).mount(web.Application()), port=port) as url:
        await driver.open_page(url, server=restarted_server)
        await driver.send_message("go", "release")
        await driver.wait_for_answer("fetched")
    await driver.stack.enter_async_context(serve_app(restarted_server.mount(web.Application()), port=port))
    await driver.get_button("Steps").click()
    rows = driver.page.locator("#steps tbody tr")
    await expect(rows).to_contain_text(["fetchcompleted2", "waitunfinished", "handover"])
    driver.permits.release()
    await driver.wait_for_answer("fetched and done")
    await expect(rows).to_contain_text(["waitcompleted"])


async def test_grpc_calls_are_recorded_without_credentials(driver):
    page = driver.page
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    address = f"127.0.0.1:{find_free_port()}"
    url = await driver.start_agent(auth=BearerAuth({TOKEN: "ann"}), grpc_address=address)
    await driver.open_page(url, auth_token=TOKEN, protocol="grpc")
    await driver.send_message("go", "stream")
    await driver.wait_for_answer("one **tw")
    await driver.get_button("Cancel").click()
    await driver.wait_for_state("canceled")
    await driver.get_button("Requests").click()
    await expect(page.locator(".exchange summary")).to_contain_text(["SendStreamingMessage200", "CancelTask200"])
    await page.locator(".exchange summary").first.click()
    await expect(page.locator(".exchange pre").first).to_contain_text("authorization: [redacted]")
    await expect(page.locator(".frame")).to_contain_text(['"text": "one **tw"', "TASK_STATE_CANCELED"])
    await driver.get_button("Copy as grpcurl").click()
    await expect(driver.get_button("Copied")).to_be_visible()
    command = await page.evaluate("navigator.clipboard.readText()")
    assert command.endswith(f"{address} lf.a2a.v1.A2AService/SendStreamingMessage") and TOKEN not in command
