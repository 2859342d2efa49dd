import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

TICKET = {
    "type": "object",
    "properties": {"queue": {"enum": ["billing", "tech", "other"]}, "urgent": {"type": "boolean"}},
    "required": ["queue", "urgent"],
}


class Folder:
    """A schema, a file of tickets, and `fieldwise run` on them with a stub model, in a process of its own."""

    def __init__(self, path):
        self.path = path
        self.started = []
        (path / "schema.json").write_text(json.dumps(TICKET))

    def write_tickets(self, count):
        with (self.path / "in.csv").open("w", newline="") as file:
            rows = ([f"{i:04}", f"Ticket {i} about order {i * 7919}" * (i != 5)] for i in range(count))
            csv.writer(file).writerows([["id", "text"], *rows])

    def start(self, *options, output="out.jsonl", **popen):
        program = Path(__file__).with_name("stub_command.py")
        command = [sys.executable, program, "run", "schema.json", "in.csv", "-o", output, *options]
        self.started.append(subprocess.Popen(command, cwd=self.path, stderr=subprocess.PIPE, text=True, **popen))
        return self.started[-1]

    def finish(self, *options, **how):
        process = self.start(*options, **how)
        message = process.communicate(timeout=240)[1]
        return process.returncode, message

    def reads(self):
        """The process id for each text that a model has begun to read."""
        log = self.path / "reads.log"
        return log.read_text().split() if log.exists() else []

    def answers(self, output="out.jsonl"):
        return [json.loads(line) | {"usage": None} for line in (self.path / output).read_text().splitlines()]


@pytest.fixture
def folder(tmp_path):
    made = Folder(tmp_path)
    yield made
    for process in made.started:
        process.kill()
        process.wait()
        process.stderr.close()
