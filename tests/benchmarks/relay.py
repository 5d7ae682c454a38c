"""Time EventAdapter, relay and the parser: python -m tests.benchmarks.relay

Prints the CPU microseconds per event in this process, the minimum of five runs. The client is another process.
"""

import asyncio
import sys
from dataclasses import dataclass
from time import process_time

from aiohttp import web

from a2a_async.pipeline import EventAdapter, relay
from a2a_async.sse import Event, SSEParser, SSEStream
from a2a_async.sse.frames import encode_frame
from a2a_async.testing import serve_app

CLIENT_PROGRAM = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().count(b'event: '))"


@dataclass
class Token:
    text: str


def create_adapter(tap=False, enricher=False):
    adapter = EventAdapter()
    adapter.map(Token)(lambda token: Event("TEXT_DELTA", {"text": token.text}))
    if tap:
        adapter.tap(lambda _: None)
    if enricher:
        adapter.enrich("TEXT_DELTA")(lambda event, _: event.data.update(runId="r"))
    return adapter


async def generate_tokens(event_count, text, paced=False):
    for _ in range(event_count):
        yield Token(text)
        if paced:
            await asyncio.sleep(0)


async def measure_adapt(event_count, text):
    start_time = process_time()
    assert sum([1 async for _ in create_adapter().adapt(generate_tokens(event_count, text))]) == event_count
    return process_time() - start_time


async def measure_parser(event_count, text):
    body = encode_frame("TEXT_DELTA", {"text": text}) * event_count
    parser = SSEParser(2**24)
    start_time = process_time()
    assert sum(len(parser.feed(body[offset : offset + 65536])) for offset in range(0, len(body), 65536)) == event_count
    return process_time() - start_time


def build_server_case(produce_events, paced=False):
    async def measure_handler(event_count, text):
        durations = []

        async def handle_request(request):
            stream = SSEStream()
            response = await stream.init_response(request)
            start_time = process_time()
            await produce_events(generate_tokens(event_count, text, paced), stream)
            durations.append(process_time() - start_time)
            return response

        app = web.Application()
        app.router.add_get("/", handle_request)
        async with serve_app(app) as url:
            client = await asyncio.create_subprocess_exec(
                sys.executable, "-c", CLIENT_PROGRAM, url, stdout=asyncio.subprocess.PIPE
            )
            assert int((await client.communicate())[0]) == event_count
        return durations[0]

    return measure_handler


async def send_events(source, stream):
    async for token in source:
        await stream.send_event("TEXT_DELTA", {"text": token.text})
    await stream.close()


def build_relay_producer(**options):
    return lambda source, stream: relay(source, stream, create_adapter(**options))


CASES = {
    "SSEParser": measure_parser,
    "adapt": measure_adapt,
    "send_event in a loop": build_server_case(send_events),
    "relay": build_server_case(build_relay_producer()),
    "relay, tap and enricher": build_server_case(build_relay_producer(tap=True, enricher=True)),
    "paced: send_event": build_server_case(send_events, paced=True),
    "paced: relay": build_server_case(build_relay_producer(), paced=True),
    "paced: relay, tap": build_server_case(build_relay_producer(tap=True), paced=True),
}
SIZES = [(100, "word "), (10_000, "word "), (100_000, "word "), (200, "Größe null " * 10_000)]


async def main():
    print(f"{'events x characters':25}", *(f"{f'{count} x {len(text)}':>13}" for count, text in SIZES))
    for name, case in CASES.items():
        seconds_per_event = [min([await case(count, text) for _ in range(5)]) / count for count, text in SIZES]
        print(f"{name:25}", *(f"{seconds * 1e6:13.1f}" for seconds in seconds_per_event))


if __name__ == "__main__":
    asyncio.run(main())
