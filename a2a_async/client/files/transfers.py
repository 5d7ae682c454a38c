"""The two file calls of A2AClient: they locate the agent's file route, and apply the overall timeout."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from yarl import URL

from a2a_async.client.connector import AgentRef, Connector
from a2a_async.client.endpoint import Endpoint
from a2a_async.client.files import ProgressCallback
from a2a_async.client.files.download import FileDownload
from a2a_async.client.files.upload import FileUpload
from a2a_async.client.options import Options
from a2a_async.client.retry import call_with_retry
from a2a_async.client.urls import append_path, parse_url, replace_path
from a2a_async.errors import A2ATimeoutError, UnsupportedOperationError
from a2a_async.file_source import FileSource
from a2a_async.model import Part
from a2a_async.wire import GRPC_PROTOCOLS
from a2a_async.wire.files import FILES_EXTENSION, FILES_PATH, parse_file_id


class FileTransfers:
    """Transfers files to and from `agent`, each within `timeout` seconds unless that is None."""

    def __init__(self, connector: Connector, agent: AgentRef, options: Options, timeout: float | None) -> None:
        self._connector = connector
        self._agent = agent
        self._options = options
        self._timeout = timeout

    async def upload_file(self, source: FileSource, on_progress: ProgressCallback | None) -> Part:
        async with self._limit_duration():
            endpoint = await self._get_http_endpoint()
            if endpoint.card and not endpoint.card.has_extension(FILES_EXTENSION):
                raise UnsupportedOperationError(
                    f"The agent takes no uploads: its card does not declare {FILES_EXTENSION}. "
                    "Send the bytes in a part, or start the agent with files="
                )
            upload = FileUpload(self._connector.session, source, self._options, on_progress)
            url = append_path(_get_base_url(endpoint), FILES_PATH)
            return await upload.send_file(_set_tenant(url, self._options.tenant or endpoint.tenant), endpoint.agent_url)

    async def download_file(
        self, part: Part, path: str | os.PathLike[str], max_size: int, on_progress: ProgressCallback | None
    ) -> None:
        named_url = self._options.endpoint or self._agent
        agent_url = parse_url(named_url) if isinstance(named_url, str) else None
        async with self._limit_duration():
            download = FileDownload(self._connector.session, part, self._options, max_size, on_progress)
            url = None if part.url is None else await self._resolve_url(part.url)
            if url and parse_file_id(url.path):
                url = _set_tenant(url, self._options.tenant)
            await download.save_file(url, agent_url, Path(path))

    async def _resolve_url(self, url: str) -> URL:
        """A server that was called over gRPC, and has no `public_url`, gives a URL relative to its HTTP routes."""
        if url.startswith(FILES_PATH):
            return append_path(_get_base_url(await self._get_http_endpoint()), url)
        return parse_url(url)

    async def _get_http_endpoint(self) -> Endpoint:
        options = self._options
        if options.protocol in GRPC_PROTOCOLS:
            options = replace(options, protocol=None, endpoint=None)
        return await call_with_retry(
            partial(self._connector.discovery.get_endpoint, self._agent, options), options.retry
        )

    @asynccontextmanager
    async def _limit_duration(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._timeout) as timeout:
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
            raise A2ATimeoutError(f"The transfer did not finish within timeout ({self._timeout} s)") from None


def _set_tenant(url: URL, tenant: str | None) -> URL:
    return url.update_query(tenant=tenant) if tenant else url


def _get_base_url(endpoint: Endpoint) -> URL:
    """Return the URL at which the agent's HTTP routes are mounted."""
    if endpoint.protocol.startswith("rest"):
        return replace_path(endpoint.url, re.sub(r"/rest(-0\.3)?/?$", "", endpoint.url.raw_path))
    return endpoint.agent_url if endpoint.protocol in GRPC_PROTOCOLS and endpoint.agent_url else endpoint.url
