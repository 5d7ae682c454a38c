"""Runs `a2a-async` once for each line of stdin, so that its figures exclude the interpreter's startup."""

import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from time import process_time

from a2a_async.cli.commands import command_group
from a2a_async.cli.exit_codes import run_command


def run_request(arguments, stdout_path):
    sys.argv[1:] = arguments
    with Path(stdout_path).open("w") as stdout, redirect_stdout(stdout), redirect_stderr(StringIO()) as stderr:
        return {"exit_code": run_command(command_group), "stderr": stderr.getvalue()}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(run_request(**request) if request else {"cpu_seconds": process_time()}), flush=True)
