"""A bare SSEStream in an aiohttp app that you already have. No agent and no task store.

    python examples/sse_in_your_app.py [DIRECTORY]

The app checksums a directory's Python files and streams its progress. This script serves it on loopback,
prints the events that a client receives, and exits.
"""

import asyncio
import hashlib
import sys
from pathlib import Path

from aiohttp import web

from a2a_async import A2AClient, SSEStream
from a2a_async.testing import serve_app

DIRECTORY = web.AppKey("directory", Path)


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def stream_checksums(request: web.Request) -> web.StreamResponse:
    directory = request.app[DIRECTORY]
    if not directory.is_dir():  # Validate first: after the headers are sent, an error must be an event.
        raise web.HTTPNotFound(text="The directory does not exist")
    files = sorted(directory.glob("*.py"))

    async with SSEStream() as stream:  # An exception aborts the connection, so the client sees an error.
        await stream.send_state_change("job", "submitted", "working")  # no client yet: buffered
        response = await stream.init_response(request)
        for file_number, path in enumerate(files, 1):
            digest = await asyncio.to_thread(compute_checksum, path)
            await stream.send_artifact("job", {"type": "checksum", "content": f"{digest[:16]} {path.name}"})
            if not await stream.send_progress("job", f"{file_number} of {len(files)}", 100 * file_number // len(files)):
                break  # The client disconnected.
        await stream.send_state_change("job", "working", "completed")
    return response


async def main(directory: Path) -> None:
    app = web.Application()
    app[DIRECTORY] = directory
    app.router.add_get("/checksums", stream_checksums)
    async with serve_app(app) as url, A2AClient() as client:
        async for event in client.stream_events(f"{url}/checksums"):
            print(f"{event.event:9} {event.text}")


if __name__ == "__main__":
    source_directory = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    if not source_directory.is_dir():
        sys.exit(f"{source_directory} is not a directory")
    asyncio.run(main(source_directory))
