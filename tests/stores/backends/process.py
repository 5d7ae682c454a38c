"""The lifecycle that the SQL test servers share."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support import find_free_port, require_dependency

# PostgreSQL and PgBouncer do not run as root. `Popen(user=)` calls fork(), whose gRPC handlers can crash the child.
NOBODY = 65534
UNPRIVILEGED = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] if os.geteuid() == 0 else []


def find_program(name, *directories):
    """Return the path of `name` on the PATH or in `directories`, or skip the test."""
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, directories)])
    return require_dependency(shutil.which(name, path=search_path), f"{name} on the PATH")


@contextmanager
def stop_temporarily(server):
    """Kill `server`, and start it again when the block ends."""
    server.kill()
    try:
        yield
    finally:
        server.start()


class ServerProcess:
    """A server on a free port, with a temporary directory. As a context manager it starts and removes both.

    A subclass implements `build_command` and `is_ready`.
    """

    crash_signal = signal.SIGKILL

    def __init__(self):
        self.process = None

    def __enter__(self):
        # An unprivileged user cannot enter pytest's temporary directory.
        self.directory = Path(tempfile.mkdtemp(prefix="a2a-test-"))
        try:
            if UNPRIVILEGED:
                os.chown(self.directory, NOBODY, NOBODY)
            self.initialize()
            self.port = find_free_port()  # As late as possible, since another process may take it meanwhile.
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self.directory)

    def initialize(self):
        """Create the server's data, before its first start."""

    def run_program(self, *command, stdin_text=None):
        """Run `command` as the server's user, and return its output."""
        result = subprocess.run(
            [*UNPRIVILEGED, *command], cwd=self.directory, input=stdin_text, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def start(self):
        """Start the server on its existing data, and wait until it accepts connections."""
        log_path = self.directory / "server.log"
        with log_path.open("w") as log:
            command = [*UNPRIVILEGED, *self.build_command()]
            self.process = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)
        while not self.is_ready():
            assert self.process.poll() is None, log_path.read_text()
            time.sleep(0.02)

    def kill(self):
        """Stop the server without a clean shutdown, so that its next start runs crash recovery."""
        if self.process:
            self.process.send_signal(self.crash_signal)
            self.process.wait()
