"""Serves the public agent card, with the headers that let clients cache it."""

from email.utils import formatdate
from hashlib import sha256

from a2a_async.server.http.handler import get_requested_version
from a2a_async.server.http.messages import JSON_MEDIA_TYPE, HttpRequest, HttpResponse, Route
from a2a_async.server.service.card import CardProvider
from a2a_async.wire import CARD_PATHS, normalize_version

_LOCATION_HEADERS = "Host, Forwarded, X-Forwarded-Host, X-Forwarded-Proto, X-Forwarded-Prefix"


def build_card_routes(cards: CardProvider) -> list[Route]:
    """Return the routes of the well-known card paths. They require no credentials."""
    last_modified = formatdate(usegmt=True)
    vary = "A2A-Version" if cards.public_url else f"A2A-Version, {_LOCATION_HEADERS}"

    async def get_card(request: HttpRequest) -> HttpResponse:
        is_v1_client = normalize_version(get_requested_version(request) or "").startswith("1.")
        body = cards.encode_public_card(request, legacy_fields=not is_v1_client)
        entity_tag = f'"{sha256(body).hexdigest()[:32]}"'
        headers = request.response_headers
        headers.update({"ETag": entity_tag, "Last-Modified": last_modified, "Cache-Control": "max-age=300"})
        headers["Vary"] = f"{headers['Vary']}, {vary}" if "Vary" in headers else vary
        cached_tags = request.headers.get("If-None-Match", "")
        if cached_tags == "*" or entity_tag in cached_tags:
            return HttpResponse(304)
        headers["Content-Type"] = JSON_MEDIA_TYPE
        return HttpResponse(200, body)

    return [Route(method, path, get_card) for path in CARD_PATHS for method in ("GET", "HEAD")]
