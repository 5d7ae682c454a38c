"""JWTAuth: token validation, and the cache of the issuer's key set."""

import asyncio
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from joserfc import jwk, jws, jwt

from a2a_async import A2AClient, Agent, JWTAuth, UnavailableError
from a2a_async.server import jwt as jwt_module
from a2a_async.testing import serve_app
from tests.support import find_free_port

SETTINGS = {"issuer": "https://issuer.example", "audience": "lab"}
UNSUPPORTED_KEY = {"kty": "AKP", "kid": "post-quantum", "alg": "ML-DSA-44", "pub": "AAAA"}


def generate_key(key_id):
    return jwk.ECKey.generate_key("P-256", {"kid": key_id})


def create_token(key, header=None, **claims):
    claims = {"iss": SETTINGS["issuer"], "aud": "lab", "sub": "ann", "exp": time.time() + 600, **claims}
    header = {"alg": "ES256", "kid": key.kid, **(header or {})}
    registry = jws.JWSRegistry(strict_check_header=False)
    return jwt.encode(omit_none(header), omit_none(claims), key, registry=registry)


def omit_none(fields):
    return {name: value for name, value in fields.items() if value is not None}


async def identify_caller(auth, token):
    identity = await auth.identify(SimpleNamespace(headers={"Authorization": f"Bearer {token}"}))
    return identity and identity.name


@asynccontextmanager
async def serve_issuer(*keys):
    """Yield a JWTAuth and the state of its mock issuer, which a test may change."""
    entries = [key.as_dict(private=False) for key in keys]
    issuer = SimpleNamespace(entries=entries, status=200, fetch_count=0, responsive=asyncio.Event())
    issuer.responsive.set()

    async def get_key_set(request):
        issuer.fetch_count += 1
        await issuer.responsive.wait()
        return web.json_response({"keys": issuer.entries}, status=issuer.status)

    app = web.Application()
    app.router.add_get("/", get_key_set)
    async with serve_app(app) as url:
        yield JWTAuth(url, **SETTINGS), issuer


@pytest.fixture
def expire_keys_at_once(monkeypatch):
    monkeypatch.setattr(jwt_module, "_KEY_SET_TTL", 0)
    monkeypatch.setattr(jwt_module, "_MIN_FETCH_INTERVAL", 0)


async def test_a_token_authenticates_a_request(serve):
    key = generate_key("1")
    agent = Agent("Mirror")

    @agent.skill
    async def get_caller(task):
        return task.caller

    auth = JWTAuth({"keys": [key.as_dict(private=False)]}, claim="email", **SETTINGS)
    token = create_token(key, email="ann@example.com")
    async with serve(agent, auth=auth) as (_, url), A2AClient(auth_token=token) as client:
        assert (await client.run_task(url, "")).text == "ann@example.com"


async def test_signature_and_claims_are_validated():
    key = generate_key("1")
    auth = JWTAuth({"keys": [key.as_dict(private=False)]}, **SETTINGS)
    assert await identify_caller(auth, create_token(key, aud=["other", "lab"])) == "ann"
    invalid_claims = [{"iss": "x"}, {"aud": "x"}, {"aud": None}, {"exp": 1}, {"exp": None}, {"sub": None}]
    shared_secret = jwk.OctKey.import_key(key.as_dict(private=False)["x"], {"kid": "1"})
    invalid_tokens = [
        *(create_token(key, **claims) for claims in invalid_claims),
        create_token(key, nbf=2**40),
        create_token(generate_key("1")),
        create_token(generate_key("2")),
        create_token(shared_secret, {"alg": "HS256"}),
        *("a.b.c", "W10.W10.", "é", "\udcff", "eyJhbGciOiJub25lIn0.e30.", "eyJhbGciOltdLCJraWQiOnt9fQ.e30.AA"),
    ]
    assert [await identify_caller(auth, token) for token in invalid_tokens] == [None] * len(invalid_tokens)


@pytest.mark.parametrize("header", [{"cat": "cl_B7d4PD111AAA"}, {"x5c": ["A" * 2000] * 2}, {"kid": None}])
async def test_unknown_large_and_missing_header_fields_are_accepted(header):
    keys = [generate_key("1"), generate_key("2")]
    auth = JWTAuth({"keys": [UNSUPPORTED_KEY, *(key.as_dict(private=False) for key in keys)]}, **SETTINGS)
    assert await identify_caller(auth, create_token(keys[1], header)) == "ann"


def test_a_static_key_set_without_a_usable_key_is_rejected():
    with pytest.raises(ValueError, match="no key of a supported type"):
        JWTAuth({"keys": [UNSUPPORTED_KEY]}, **SETTINGS)


async def test_keys_are_fetched_once_and_again_for_an_unknown_key_id(monkeypatch):
    keys = [generate_key("1"), generate_key("2")]
    async with serve_issuer() as (auth, issuer):
        issuer.status = 500
        for _ in range(3):
            with pytest.raises(UnavailableError):
                await identify_caller(auth, create_token(keys[0]))
        assert issuer.fetch_count == 1
        issuer.status = 200
        monkeypatch.setattr(jwt_module, "_MIN_FETCH_INTERVAL", 0)
        for key in keys:
            issuer.entries.append(key.as_dict(private=False))
            assert await asyncio.gather(*(identify_caller(auth, create_token(key)) for _ in range(3))) == ["ann"] * 3
        assert issuer.fetch_count == 3


@pytest.mark.parametrize("entries", [[], [UNSUPPORTED_KEY], [{"kty": "EC", "crv": "P-999", "x": "", "y": ""}]])
async def test_a_withdrawn_key_is_rejected_whatever_replaces_it(expire_keys_at_once, monkeypatch, entries):
    monkeypatch.setattr(jwt_module, "_REFRESH_WAIT", 60)
    key = generate_key("1")
    async with serve_issuer(key) as (auth, issuer):
        assert await identify_caller(auth, create_token(key)) == "ann"
        issuer.entries = entries
        assert await identify_caller(auth, create_token(key)) is None


async def test_cached_keys_serve_while_the_issuer_hangs(expire_keys_at_once, monkeypatch):
    monkeypatch.setattr(jwt_module, "_FETCH_TIMEOUT", 3600)
    key = generate_key("1")
    async with serve_issuer(key) as (auth, issuer):
        assert await identify_caller(auth, create_token(key)) == "ann"
        issuer.responsive.clear()
        assert [await identify_caller(auth, create_token(key)) for _ in range(20)] == ["ann"] * 20
        issuer.responsive.set()
        assert await identify_caller(auth, create_token(generate_key("2"))) is None
        assert issuer.fetch_count == 2


async def test_an_https_key_set_is_fetched_through_the_proxy(monkeypatch, caplog):
    methods = []

    @web.middleware
    async def reject_request(request, handler):
        methods.append(request.method)
        return web.Response(status=403)

    key = generate_key("1")
    async with serve_app(web.Application(middlewares=[reject_request])) as proxy_url:
        for name in ("https_proxy", "http_proxy"):
            monkeypatch.setenv(name, proxy_url.replace("//", "//user:hunter2@"))
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setattr("a2a_async.client.transports.pool.is_loopback", lambda _: False)  # as for a remote issuer
        async with serve_issuer(key) as (http_auth, _):
            assert await identify_caller(http_auth, create_token(key)) == "ann"
        with pytest.raises(UnavailableError):
            await identify_caller(JWTAuth(f"https://127.0.0.1:{find_free_port()}", **SETTINGS), create_token(key))
    assert methods == ["CONNECT"]
    assert "403" in caplog.text and "hunter2" not in caplog.text
