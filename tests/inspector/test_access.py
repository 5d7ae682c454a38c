"""The launch token, the Host and Origin checks, and the handling of an agent's markup."""

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import expect
from yarl import URL

from a2a_async.inspector import api, serve_inspector
from tests.inspector.sample_agent import SVG_WITH_SCRIPT

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def get_status(method, url, **headers):
    async with aiohttp.request(method, url, headers=headers) as response:
        return response.status


async def test_every_api_route_needs_this_launch_token():
    async with serve_inspector() as address, serve_inspector() as other_address:
        other_token = URL(other_address).fragment.removeprefix("token=")
        assert URL(address).host == "127.0.0.1"
        for route in api.routes:
            url = URL(address).origin().with_path(route.path.replace("{session}", "s").replace(r"{index:\d+}", "0"))
            assert await get_status(route.method, url) == 401
            assert await get_status(route.method, url, Authorization=f"Bearer {other_token}") == 401


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_host_and_origin_are_checked(headers, expected_status):
    async with serve_inspector() as address:
        authorization = URL(address).fragment.replace("token=", "Bearer ")
        url = URL(address).origin() / "api/changes"
        assert await get_status("GET", url, Authorization=authorization, **headers) == expected_status


async def test_page_without_the_token_says_how_to_get_it(driver):
    address = await driver.stack.enter_async_context(serve_inspector())
    await driver.page.goto(address.partition("#")[0])
    await expect(driver.page.locator("#page-error")).to_contain_text("the address that the command printed")


async def test_markup_stays_text_and_a_remote_image_loads_only_on_request(driver):
    page = driver.page
    image_requests = []
    page_requests = []

    async def get_image(request):
        image_requests.append(request.path)
        return web.Response(body=SVG_WITH_SCRIPT, content_type="image/svg+xml")

    app = web.Application()
    app.router.add_get("/image.svg", get_image)
    image_url = f"{await driver.start_app(app)}/image.svg"
    page.on("request", lambda request: page_requests.append(request.url))
    await driver.open_sample_agent()
    html = f'<img src="{image_url}" onerror="hacked = 1"><script>hacked = 1</script><svg onload="hacked = 1">'
    await driver.send_message(
        f"{html}\n\n[a](javascript:hacked=1) [b](/api/changes) [c]({image_url}) ![d]({image_url})", "echo"
    )
    answer = driver.article.locator(".answer")
    await expect(answer).to_contain_text(html)
    await expect(page.locator("#events")).to_contain_text("<img")
    await expect(page.locator("#chat, #details").locator("img, script, svg")).to_have_count(0)
    await expect(answer.locator("a[href]")).to_have_attribute("rel", "noopener noreferrer")
    assert image_requests == []

    await answer.get_by_role("button", name="Load image").click()
    await expect(answer.get_by_alt_text("d")).to_have_js_property("naturalWidth", 7)
    assert image_requests == ["/image.svg"]
    assert await page.evaluate("window.hacked") is None
    assert "token" not in page.url
    assert all(url.startswith((page.url, "data:")) for url in page_requests)
