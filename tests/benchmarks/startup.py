"""Startup cost: importing the package, and running the command from start to exit."""

import resource
import subprocess
import sys
from contextlib import AsyncExitStack
from statistics import median
from tempfile import TemporaryDirectory

from tests.benchmarks import processes
from tests.benchmarks.servers.script import build_expected_text
from tests.benchmarks.throughput import format_spread
from tests.benchmarks.workloads import check_equal

# a2a-sdk and its dependencies import these if they are installed. Its minimal installation has none of them.
OPTIONAL_MODULES = ["click", "fastapi", "grpc", "opentelemetry", "pygments", "rich", "sqlalchemy", "uvicorn"]
BLOCK_OPTIONAL_MODULES = f"import sys; sys.modules.update(dict.fromkeys({OPTIONAL_MODULES})); "
IMPORT_STATEMENTS = {
    "a2a-async": "from a2a_async import A2AClient, A2AServer",
    "a2a-sdk": "import a2a.client, a2a.server.request_handlers, a2a.server.routes, a2a.server.tasks",
    "bare-aiohttp": "import aiohttp.web",
}


def run_python(bytecode_directory, *arguments):
    """Return the CPU seconds and the stdout of a Python process that caches bytecode in `bytecode_directory`."""
    environment = processes.build_caching_environment(bytecode_directory)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run([sys.executable, *arguments], env=environment, check=True, stdout=subprocess.PIPE)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, result.stdout.decode()


async def report_import_time(run_count):
    """Importing the client and the server, in CPU milliseconds over an empty program"""
    samples = {library: [] for library in IMPORT_STATEMENTS}
    with TemporaryDirectory() as bytecode_directory:
        for _ in range(run_count + 1):
            baseline_seconds, _ = run_python(bytecode_directory, "-c", BLOCK_OPTIONAL_MODULES)
            for library, statement in IMPORT_STATEMENTS.items():
                cpu_seconds, _ = run_python(bytecode_directory, "-c", BLOCK_OPTIONAL_MODULES + statement)
                samples[library].append((cpu_seconds - baseline_seconds) * 1000)
    for library, (_, *milliseconds) in samples.items():  # The first run compiles the bytecode.
        print(f"  {library:14}{median(milliseconds):7.0f} {format_spread(milliseconds)}")


async def report_command_time(run_count):
    """`a2a-async send` into a pipe, in CPU milliseconds from start to exit"""
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(processes.start_server("a2a-async"))
        bytecode_directory = stack.enter_context(TemporaryDirectory())
        command = ["-m", "a2a_async.cli", "send", "--quiet", server.url]
        run_python(bytecode_directory, *command, "Compile the bytecode")
        for chunk_count in (1, 10_000, 100_000):
            milliseconds = []
            for _ in range(run_count):
                cpu_seconds, output = run_python(bytecode_directory, *command, f"stream {chunk_count} 0")
                check_equal(output.split(), build_expected_text(chunk_count).split())
                milliseconds.append(cpu_seconds * 1000)
            print(f"  {chunk_count:>7,} chunks{median(milliseconds):7.0f} {format_spread(milliseconds)}")
