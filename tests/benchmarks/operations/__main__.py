"""Every operation through every interface and on every store, at one size and at a tenth of it, as Markdown tables.

A cell has the CPU milliseconds of the client, the server and the database at the larger size. In brackets is that time
over the time at the smaller size, so 10 is linear. It is empty if the interface lacks the operation.
"""

import argparse
import gc
import sys
from contextlib import ExitStack
from functools import cache
from time import process_time

from tests.benchmarks.deployments import Deployment
from tests.benchmarks.operations.cases import CASES
from tests.benchmarks.operations.columns import TABLES, start_target
from tests.benchmarks.processes import run_event_loop

SIZE_RATIO = 10
SMALL_RUNS_PER_SAMPLE = 3


async def time_case(run_case, repeat_count, target, deployment):
    """Return the mean CPU seconds of `repeat_count` calls of `run_case`."""
    gc.collect()
    start_seconds = deployment.get_cpu_seconds() + await target.get_cpu_seconds() + process_time()
    for _ in range(repeat_count):
        await run_case()
    end_seconds = process_time() + await target.get_cpu_seconds() + deployment.get_cpu_seconds()
    return (end_seconds - start_seconds) / repeat_count


async def measure_cell(case, column, deployment, run_count):
    """Return the minimum CPU seconds of `case` at its size and at the smaller size, from alternating runs."""
    async with start_target(column, deployment.store_url) as target:
        run_small = await case.prepare(target, case.size // SIZE_RATIO)
        run_large = await case.prepare(target, case.size)
        await run_small()  # This opens the connections and runs the lazy imports.
        gc.collect()
        gc.freeze()  # Otherwise a collection would also traverse the modules of every framework.
        large_samples = []
        small_samples = []
        for _ in range(run_count):
            large_samples.append(await time_case(run_large, 1, target, deployment))
            small_samples.append(await time_case(run_small, SMALL_RUNS_PER_SAMPLE, target, deployment))
    return min(large_samples), min(small_samples)


async def format_cell(case, column, get_deployment, run_count):
    if case.features not in column.features:
        return ""
    large_seconds, small_seconds = await measure_cell(case, column, get_deployment(column.store_name), run_count)
    return f"{large_seconds * 1000:,.0f} ({large_seconds / small_seconds:.1f})"


async def print_table(cases, columns, run_count):
    with ExitStack() as stack:
        get_deployment = cache(lambda store_name: Deployment(store_name, stack))
        print("| |", " | ".join(columns), "|")
        print("|---" * (len(columns) + 1) + "|")
        for case in cases:
            cells = [await format_cell(case, column, get_deployment, run_count) for column in columns.values()]
            if any(cells):
                print("|", " | ".join([case.format_title(), *cells]), "|")


def matches_filter(title, words):
    return not words or any(word.lower() in title.lower() for word in words)


def main():
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("--rows", nargs="+", metavar="TEXT", help="only the rows whose title contains one of these")
    parser.add_argument("--columns", nargs="+", metavar="TEXT", help="only the columns whose name contains one")
    parser.add_argument("--runs", type=int, default=2, help="samples for each minimum (2); the first builds the inputs")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size (1)")
    arguments = parser.parse_args()
    cases = [
        case._replace(size=max(round(case.size * arguments.scale / SIZE_RATIO), 1) * SIZE_RATIO)
        for case in CASES
        if matches_filter(case.format_title(), arguments.rows)
    ]
    tables = {
        title: {name: column for name, column in columns.items() if matches_filter(name, arguments.columns)}
        for title, columns in TABLES.items()
    }
    if not (cases and any(tables.values())):
        parser.error("--rows or --columns matches nothing")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    sys.stdout.reconfigure(line_buffering=True)
    for title, columns in tables.items():
        if columns:
            print(f"\n### {title}\n")
            run_event_loop(print_table(cases, columns, arguments.runs))


if __name__ == "__main__":
    main()
