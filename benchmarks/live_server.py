"""Starts `fieldwise serve` on a free loopback port, for the benchmarks that need a real server."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def live_server(*arguments: str) -> Iterator[tuple[str, subprocess.Popen]]:
    """The address and the process, once the server is warm."""
    command = [sys.executable, "-m", "fieldwise", "serve", "--port", "0", *arguments]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as output:
        process = subprocess.Popen(command, stderr=output)
        try:
            while not re.search(r" ready$", said := log.read_text(errors="replace"), re.MULTILINE):
                if process.poll() is not None:
                    raise SystemExit(f"the server did not start:\n{log.read_text(errors='replace')}")
                time.sleep(0.1)
            yield re.search(r"serving .* at (http://\S+)", said)[1], process
        finally:
            process.terminate()
            process.wait()
