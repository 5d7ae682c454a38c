"""Keyboard use, screen-reader semantics, contrast and phone layout, in Chromium."""

import pytest
from playwright.async_api import expect

from tests.support import NODE_MODULES, require_dependency

pytestmark = pytest.mark.asyncio(loop_scope="session")

AXE_SCRIPT = NODE_MODULES / "axe-core/axe.min.js"
LIST_VIOLATIONS = """async () => (await axe.run()).violations.map(
    violation => [violation.id, ...violation.nodes.map(node => node.target + " " + node.failureSummary)])"""
LIST_SMALL_BUTTONS = """() => [...document.querySelectorAll("button")]
    .filter(button => button.checkVisibility() && button.offsetHeight < 44).map(button => button.textContent)"""


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
async def test_axe_finds_no_violation(driver, color_scheme):
    require_dependency(AXE_SCRIPT.exists(), "axe-core: npm ci --prefix tests")
    page = driver.page
    await page.emulate_media(color_scheme=color_scheme)
    await driver.open_sample_agent()
    await page.evaluate(AXE_SCRIPT.read_text("utf-8"))
    await driver.send_message("go", "deploy")
    await expect(page.locator(".event-summary").last).to_contain_text("input-required")
    assert await page.evaluate(LIST_VIOLATIONS) == []
    await driver.get_button("Tasks").click()
    await driver.get_button("Requests").click()
    await page.locator(".exchange summary").first.click()
    await expect(page.locator(".frame").first).to_be_attached()
    assert await page.evaluate(LIST_VIOLATIONS) == []
    await page.locator("#edit-connection").click()
    assert await page.evaluate(LIST_VIOLATIONS) == []


async def test_keyboard_alone_sends_and_approves_and_each_state_is_announced(driver):
    page = driver.page
    await driver.open_sample_agent()
    await expect(driver.message_box).to_be_focused()
    await page.keyboard.press("Tab")
    await page.keyboard.type("deploy")
    await page.keyboard.press("Shift+Tab")
    await page.keyboard.type("go\n")
    await expect(page.get_by_role("form", name="Approval required")).to_be_focused()
    await expect(page.locator("#announcer")).to_contain_text("Task input-required. Allow deploy?")
    for key in ("Enter", "Tab", "Space", "Tab", "Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator("#announcer")).to_contain_text("Task completed. Finished")
    await expect(driver.article.locator(".tool .state")).to_have_text(["denied", "done"])
    await expect(driver.message_box).to_be_focused()


async def test_each_view_fits_a_phone(driver):
    page = driver.page
    await page.set_viewport_size({"width": 360, "height": 640})
    await driver.open_sample_agent()
    await driver.send_message("x" * 300, "deploy")
    await expect(driver.get_button("Approve selected")).to_be_in_viewport()
    for view in ("Agent", "Tasks", "Details", "Chat"):
        await driver.get_button(view).click()
        pane = page.locator(f"#{view.lower()}")
        assert await pane.evaluate("pane => [pane.offsetWidth, pane.scrollWidth <= 360]") == [360, True]
        assert await page.evaluate(LIST_SMALL_BUTTONS) == []
