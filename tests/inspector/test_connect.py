"""Connecting to an agent and reading its card, in Chromium."""

import pytest
from aiohttp import web
from joserfc.jwk import ECKey
from playwright.async_api import expect

from a2a_async import ApiKeyAuth, BearerAuth
from tests.support import find_free_port

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_form_reports_each_cause_and_then_connects(driver):
    page = driver.page
    url = await driver.start_agent(auth=[BearerAuth({"secret-token": "ann"}), ApiKeyAuth({"secret-key": "bob"})])
    await driver.open_page(None)
    error = page.locator("#connection-error")
    for agent_url, token, expected_error in [
        ("ftp://host", "", "is not an http or https URL"),
        (f"http://127.0.0.1:{find_free_port()}", "", "Cannot connect to"),
        (url.removeprefix("http://"), "wrong-token", "401"),
    ]:
        await page.get_by_label("Agent URL").fill(agent_url)
        await page.get_by_label("Bearer token").fill(token)
        await driver.get_button("Connect").click()
        await expect(error).to_contain_text(expected_error)
    await page.get_by_label("Bearer token").fill("")
    await page.get_by_label("Headers").fill("X-API-Key secret-key")
    await driver.get_button("Connect").click()
    await expect(error).to_contain_text("Line 1 of Headers")
    await page.get_by_label("Headers").fill("X-API-Key: secret-key")
    await driver.get_button("Connect").click()
    await expect(page.get_by_role("dialog")).to_be_hidden()

    await page.locator("#edit-connection").click()
    await page.get_by_label("Binding").select_option("rest")
    await driver.get_button("Connect").click()
    await expect(page.get_by_role("dialog")).to_be_hidden()
    await driver.send_message("hello", "echo")
    await driver.wait_for_answer("hello")
    await driver.get_button("Requests").click()
    await expect(page.locator(".exchange summary")).to_contain_text(["/rest/message:stream"])


async def test_card_shows_skills_schemas_and_examples(driver):
    await driver.open_sample_agent()
    card = driver.page.get_by_role("region", name="Agent card")
    await expect(card).to_contain_text("Return the message's parts.")
    await expect(card).to_contain_text("No violation of A2A 1.0 found")
    await expect(card.locator("#signature")).to_have_text("Not signed")
    await card.get_by_text("Input schema").click()
    await expect(card.locator("details[open]")).to_contain_text('"large"')
    await driver.get_button("Say **this**").click()
    await driver.message_box.press("Enter")
    await expect(driver.article.locator(".answer strong")).to_have_text("this")


async def test_signature_states_of_an_sdk_card(driver, start_server, peer_key):
    url = f"{start_server('sdk_server')}/agent"
    other_key = ECKey.generate_key("P-256", {"kid": "peer"})
    for key, expected_text in [(None, "add card keys"), (peer_key, "verified"), (other_key, "does not match")]:
        await driver.open_page(url, card_keys=key and {"keys": [key.as_dict(private=False)]})
        await expect(driver.page.locator("#signature")).to_contain_text(expected_text)


async def test_departures_and_a_wrong_endpoint_are_listed(driver):
    interface = {"url": f"http://127.0.0.1:{find_free_port()}", "protocolBinding": "jsonrpc", "protocolVersion": "1.0"}

    async def get_card(request):
        return web.json_response({"name": "<i>Sloppy</i>", "supportedInterfaces": [interface]})

    app = web.Application()
    app.router.add_get("/.well-known/agent.json", get_card)
    await driver.open_page(await driver.start_app(app))
    card = driver.page.get_by_role("region", name="Agent card")
    await expect(card.locator("h2")).to_contain_text("<i>Sloppy</i>")
    await expect(card.locator(".error")).to_contain_text("Cannot connect")
    await expect(card.locator(".finding")).to_contain_text(["description", "must be JSONRPC", "agent-card.json"])
    await expect(card).not_to_contain_text("No violation")


@pytest.mark.parametrize(
    ("protocol", "expected_outcome"), [("0.3", "recovered"), ("plain", "nothing lost"), ("grpc", "nothing lost")]
)
async def test_other_bindings_stream_and_resume(driver, protocol, expected_outcome):
    settings = {"grpc_address": f"127.0.0.1:{find_free_port()}"} if protocol == "grpc" else {}
    await driver.open_page(await driver.start_agent(**settings), protocol=protocol)
    await driver.send_message("go", "stream")
    await driver.wait_for_answer("one **tw")
    await driver.get_button("Cut connection").click()
    await expect(driver.page.locator("#events")).to_contain_text("aborted the connection")
    driver.permits.release()
    await driver.wait_for_answer("one two three")
    await expect(driver.page.locator("#resume-check")).to_contain_text(expected_outcome)
