"""The card declares what the server does."""

import aiohttp
import pytest
from joserfc import jwk
from yarl import URL

from a2a_async import (
    IDEMPOTENCY_EXTENSION,
    A2AClient,
    A2AServer,
    Agent,
    AgentExtension,
    ApiKeyAuth,
    BearerAuth,
    DiscoveryError,
    ExtensionSupportRequiredError,
    HTTPStatusError,
    PushNotificationNotSupportedError,
    SignatureError,
    UnsupportedOperationError,
)
from tests.agents import PROTOCOLS, ScriptedAgent, open_rpc

CARD_PATH = "/.well-known/agent-card.json"


async def fetch_card(url, **headers):
    async with aiohttp.request("GET", url + CARD_PATH, headers=headers) as response:
        return await response.json()


async def test_a_skill_describes_itself(serve, scripted_agent):
    async with serve(scripted_agent) as (client, url):
        card = await client.discover(url)
        assert (card.name, card.description) == ("ScriptedAgent", "Runs scripted commands")
        assert card.skills[0].description == "Return the message's parts."
        assert card.capabilities.push_notifications is card.capabilities.extended_agent_card is False
        with pytest.raises(PushNotificationNotSupportedError):
            await client.submit_task(url, "hi", webhook="https://hooks.invalid/")
        with pytest.raises(UnsupportedOperationError):
            await client.get_extended_card(url)
    assert scripted_agent.run_count == 0


async def test_protocols_restricts_the_routes_and_the_card(serve, scripted_agent, protocol):
    async with serve(scripted_agent, protocols=[protocol]) as (client, url):
        card = await fetch_card(url)
        assert len(card["supportedInterfaces"]) == (protocol != "plain")
        assert ("protocolVersion" in card) == (protocol == "0.3")
        assert (await client.run_task(url, "hi")).text == "hi"
        for other in set(PROTOCOLS) - {protocol}:
            with pytest.raises(Exception, match=r"40[45]|supports"):
                await client.submit_task(url, "hi", protocol=other, endpoint=url + "/rest" * (other == "rest"))
    assert scripted_agent.run_count == 1


async def test_the_card_can_be_cached(serve, scripted_agent):
    async with (
        serve(scripted_agent) as (_, url),
        aiohttp.ClientSession() as session,
        session.get(url + CARD_PATH) as first,
    ):
        assert "max-age" in first.headers["Cache-Control"] and first.headers["Last-Modified"]
        async with session.get(url + CARD_PATH, headers={"If-None-Match": first.headers["ETag"]}) as second:
            assert second.status == 304


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "http://inner/"),
        ({"trust_forwarded": True}, "https://outer.example/"),
        ({"trust_forwarded": True, "public_url": "https://public.example/x/"}, "https://public.example/x/"),
    ],
)
@pytest.mark.parametrize(
    "headers",
    [
        {"X-Forwarded-Host": "forged, outer.example", "X-Forwarded-Proto": "https"},
        {"Forwarded": "host=forged, host=outer.example;proto=https"},
    ],
)
async def test_urls_behind_a_proxy(serve, scripted_agent, settings, expected, headers):
    async with serve(scripted_agent, **settings) as (_, url):
        assert (await fetch_card(url, Host="inner", **headers))["supportedInterfaces"][0]["url"] == expected


@pytest.mark.parametrize("protocol", ["1.0", "rest", "0.3"])
async def test_the_extended_card_requires_authentication(serve, scripted_agent, protocol):
    def extend_card(card, caller):
        card.skills[0].description = f"Only for {caller}"
        return card

    async with serve(scripted_agent, auth=BearerAuth({"t": "ann"}), extended_card=extend_card) as (
        anonymous_client,
        url,
    ):
        async with A2AClient(auth_token="t") as client:
            card = await client.get_extended_card(url, protocol=protocol)
        public = await anonymous_client.discover(url, refresh=True)
        assert card.skills[0].description == "Only for ann" != public.skills[0].description
        assert card.supported_interfaces == public.supported_interfaces
        with pytest.raises(HTTPStatusError, match="401"):
            await anonymous_client.get_extended_card(url, protocol=protocol)


async def test_a_required_extension_must_be_named(serve, protocol):
    agent = Agent("Strict", extensions=[AgentExtension("urn:required", required=True), AgentExtension("urn:optional")])

    @agent.skill
    async def list_extensions(task):
        return [uri for uri in task.extensions if "a2a-async" not in uri]

    async with serve(agent) as (client, url):
        with pytest.raises(ExtensionSupportRequiredError, match="urn:required"):
            await client.run_task(url, "", protocol=protocol)
        task = await client.run_task(url, "", protocol=protocol, extensions=["urn:unknown", "urn:required"])
        assert task.data == ["urn:required"]


async def test_a_signed_card_is_trusted_only_under_its_key(serve, scripted_agent):
    key, other = (jwk.ECKey.generate_key("P-256") for _ in range(2))
    with pytest.raises(ValueError, match="public_url"):
        A2AServer(scripted_agent, signing_key=key.as_dict(private=True))
    signed = {
        "signing_key": key.as_dict(private=True),
        "public_url": "https://lab.example",
        "auth": BearerAuth({"t": "a"}),
    }
    async with (
        serve(scripted_agent, **signed) as (_, url),
        serve(ScriptedAgent()) as (_, unsigned),
        A2AClient(card_keys={"keys": [key.as_dict(private=False)]}) as client,
        A2AClient(card_keys={"keys": [other.as_dict(private=False)]}) as client_with_other_key,
    ):
        assert (await client.discover(url)).signatures
        with pytest.raises(SignatureError, match="no trusted key"):
            await client_with_other_key.discover(url)
        with pytest.raises(SignatureError, match="not signed"):
            await client.run_task(unsigned, "hi", protocol="plain")
        with pytest.raises(DiscoveryError):
            await client.run_task(unsigned + "/nowhere", "hi")


async def fetch_interface_urls(url, **headers):
    return [interface["url"] for interface in (await fetch_card(url, **headers))["supportedInterfaces"][:2]]


@pytest.mark.parametrize("prefix", ["/team/writer", "team/writer/", "/forged, /team/writer"])
async def test_a_forwarded_prefix_applies_only_if_trusted(serve, scripted_agent, prefix):
    headers = {"Host": "gateway", "X-Forwarded-Prefix": prefix}
    async with serve(scripted_agent, trust_forwarded=True) as (_, url):
        expected_urls = ["http://gateway/team/writer/", "http://gateway/team/writer/rest"]
        assert await fetch_interface_urls(url, **headers) == expected_urls
        assert (await fetch_card(url, **{"X-Forwarded-Prefix": "/a?b#c"}))["error"]["code"] == 400
    async with serve(scripted_agent) as (_, url):
        assert await fetch_interface_urls(url, **headers) == ["http://gateway/", "http://gateway/rest"]


@pytest.mark.parametrize(
    ("public_url", "expected_urls"),
    [
        ("https://a.example", ["https://a.example/", "https://a.example/rest"]),
        ("https://a.example/x", ["https://a.example/x", "https://a.example/x/rest"]),
        ("https://a.example/x/", ["https://a.example/x/", "https://a.example/x/rest"]),
        ("https://a.example/x?to=b/", ["https://a.example/x?to=b/", "https://a.example/x/rest?to=b/"]),
    ],
)
async def test_public_url_keeps_its_path_and_query(serve, scripted_agent, public_url, expected_urls):
    async with serve(scripted_agent, public_url=public_url) as (_, url):
        assert await fetch_interface_urls(url) == expected_urls
    async with serve(scripted_agent, public_url=public_url, protocols="plain") as (_, url):
        assert URL((await fetch_card(url))["url"]).query == URL(public_url).query


async def test_a_v1_client_gets_a_card_without_legacy_fields(serve, scripted_agent):
    async with serve(scripted_agent) as (_, url):
        assert {"url", "protocolVersion"} <= (await fetch_card(url)).keys()
        card = await fetch_card(url, **{"A2A-Version": "1.0"})
    assert not {"url", "protocolVersion", "preferredTransport"} & card.keys()
    assert all(skill["inputModes"] and skill["outputModes"] for skill in card["skills"])


@pytest.mark.parametrize("is_volatile", [True, False])
async def test_only_a_volatile_store_publishes_its_id(serve, scripted_agent, tmp_path, is_volatile):
    server = A2AServer(scripted_agent, store=None if is_volatile else f"sqlite:///{tmp_path}/tasks.db")
    async with serve(server) as (client, url), open_rpc(url, "GetTask", {"id": "missing"}) as response:
        extensions = {extension.uri: extension for extension in (await client.discover(url)).capabilities.extensions}
    store_id = (extensions[IDEMPOTENCY_EXTENSION].params or {}).get("storeId")
    assert store_id == response.headers.get("A2A-Store-ID") == server.store.volatile_id
    assert bool(store_id) is is_volatile


async def test_scopes_are_declared_and_require_auth(serve):
    agent = Agent("Scoped")

    @agent.skill(scopes=["orders:write"])
    async def refund(task):
        return None

    with pytest.raises(ValueError, match=r"'refund' requires scopes.*auth="):
        A2AServer(agent)
    async with serve(agent, auth=BearerAuth({"token": "ann"})) as (client, url):
        [skill] = (await client.discover(url)).skills
    assert skill.security_requirements == [{"schemes": {"bearer": {"list": ["orders:write"]}}}]


async def test_two_schemes_of_one_type_are_both_declared(serve, scripted_agent):
    auth = [ApiKeyAuth({"key": "ann"}, header=header) for header in ("X-Key", "X-Legacy-Key")]
    async with serve(scripted_agent, auth=auth) as (client, url):
        schemes = (await client.discover(url)).security_schemes
    assert [scheme["apiKeySecurityScheme"]["name"] for scheme in schemes.values()] == ["X-Key", "X-Legacy-Key"]
