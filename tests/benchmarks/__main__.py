"""Run the named benchmarks, or all of them. docs/performance.md describes the method."""

import argparse
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from statistics import median

from tests.benchmarks import chart, latency, memory, processes, startup, throughput, workers

# Each report is `async def report(run_count)`, and its docstring is the heading.
REPORTS = {
    "latency": latency.report_latency,
    "memory": memory.report_memory,
    "imports": startup.report_import_time,
    "command": startup.report_command_time,
    "workers": workers.report_workers,
}
# Each of these modules runs in its own process.
MODULES = {
    "operations": "tests.benchmarks.operations",
    "stores": "tests.benchmarks.stores",
    "durable": "tests.benchmarks.durable",
    "relay": "tests.benchmarks.relay",
    "frameworks": "tests.benchmarks.frameworks",
}
BENCHMARK_NAMES = [*throughput.COMPARISONS, *REPORTS, *MODULES]


async def run_benchmarks(names, run_count, chart_path):
    libraries = ", ".join(f"{name} {version(name)}" for name in ("aiohttp", "msgspec", "a2a-sdk"))
    print(f"Python {platform.python_version()} on {processes.EVENT_LOOP}; {libraries}; medians of {run_count} runs")
    median_rates = {}
    for name in names:
        if comparison := throughput.COMPARISONS.get(name):
            print(f"\n{name}: {comparison.title}, per CPU second")
            rates = await throughput.measure_rates(comparison, run_count)
            throughput.print_rates(rates)
            median_rates[comparison.title] = {library: median(samples) for library, samples in rates.items()}
        elif report := REPORTS.get(name):
            print(f"\n{name}: {report.__doc__}")
            await report(run_count)
        else:
            print(f"\n{name}:")
            subprocess.run([sys.executable, "-m", MODULES[name]], cwd=processes.PROJECT_ROOT, check=True)
    if chart_path:
        chart_path.write_text(chart.render_chart(median_rates))


parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", help=", ".join(BENCHMARK_NAMES))
parser.add_argument("--runs", type=int, default=5, help="the number of samples for each median (5)")
parser.add_argument("--chart", type=Path, help="write a chart of the throughput comparisons to this SVG file")
arguments = parser.parse_args()
if unknown_names := set(arguments.names) - set(BENCHMARK_NAMES):
    parser.error(f"unknown benchmark {min(unknown_names)!r}; choose from {', '.join(BENCHMARK_NAMES)}")
if arguments.runs < 1:
    parser.error("--runs must be at least 1")
sys.stdout.reconfigure(line_buffering=True)
processes.run_event_loop(run_benchmarks(arguments.names or BENCHMARK_NAMES, arguments.runs, arguments.chart))
