import ipaddress
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import psutil
import pytest

from fieldwise import Extractor, InputError
from fieldwise.batch.ray_data import pool_shape
from fieldwise.batch.rows import RunRequest
from fieldwise.batch.run import run_file
from fieldwise.batch.worker import BATCH_ROWS, answer_here

ROWS = 160
CLUSTER = """
import sys
from fieldwise.batch.ray_session import ray_session
with ray_session() as ray:
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""


def watched_hosts(process):
    """Waits for the process, and gives each host that it or a descendant listened on or connected to."""
    hosts = set()
    while process.poll() is None:
        with suppress(psutil.Error):
            family = {process.pid, *(child.pid for child in psutil.Process(process.pid).children(recursive=True))}
            for link in (link for link in psutil.net_connections() if link.pid in family):
                ends = [link.raddr] if link.raddr else [link.laddr] * (link.status == psutil.CONN_LISTEN)
                hosts |= {ipaddress.ip_address(end.ip.removeprefix("::ffff:")) for end in ends}
        time.sleep(0.5)
    return hosts


def test_a_killed_worker_changes_nothing_and_ray_stays_on_loopback(folder):
    folder.write_tickets(ROWS)
    folder.finish(output="whole.jsonl")
    (folder.path / "reads.log").unlink()
    (folder.path / "signal").write_text(f"70 {signal.SIGKILL.value}")
    process = folder.start("--ray", "--workers", "2")
    hosts = watched_hosts(process)
    assert process.returncode == 3, process.stderr.read()
    assert folder.answers() == folder.answers("whole.jsonl")
    assert ROWS <= len(folder.reads()) <= ROWS + BATCH_ROWS
    assert len(set(folder.reads())) >= 2
    assert process.pid not in map(int, folder.reads())
    assert hosts
    assert all(host.is_loopback for host in hosts), hosts


def test_a_cluster_finishes_what_one_machine_began(folder, tiny_folder, tiny_model):
    folder.write_tickets(40)
    extractor = Extractor(json.loads((folder.path / "schema.json").read_text()), model=tiny_model)
    answer = partial(answer_here, lambda resumed: extractor._pipeline)
    request = RunRequest(source=str(folder.path / "in.csv"), output=folder.path / "whole.jsonl")
    run_file(request, answer)
    with pytest.raises(ZeroDivisionError):
        run_file(replace(request, output=folder.path / "out.jsonl"), answer, lambda tally: tally.done and 1 / 0)

    settings = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(16).hex()}
    command = [sys.executable, "-m", "fieldwise", "run", "schema.json", "in.csv", "-o", "out.jsonl"]
    command += ["--model", tiny_folder, "--runtime", "onnx", "--precision", "float32", "--threads", "1"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env=settings, text=True, **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        finished = subprocess.run(
            [*command, "--ray", address], cwd=folder.path, env=settings, capture_output=True, text=True, timeout=400
        )
    assert finished.returncode == 3, finished.stderr
    assert "Resuming after" in finished.stderr
    assert folder.answers() == folder.answers("whole.jsonl")


@pytest.mark.parametrize(
    ("nodes", "workers", "threads", "use_gpus", "shape"),
    [
        ([{"CPU": 2}], None, None, False, (1, 2, 0)),
        ([{"CPU": 2}], 2, None, False, (2, 1, 0)),
        ([{"CPU": 2}], 5, None, False, (2, 1, 0)),
        ([{}, {"CPU": 16}, {"CPU": 6}], None, None, False, (5, 4, 0)),
        ([{"CPU": 16}], 2, None, False, (2, 8, 0)),
        ([{"CPU": 16}], None, 2, True, (8, 2, 0)),
        ([{"CPU": 16}, {"CPU": 4, "GPU": 2}], None, None, True, (2, 2, 1)),
    ],
)
def test_actors_fit_the_nodes(nodes, workers, threads, use_gpus, shape):
    assert pool_shape(nodes, workers, threads, use_gpus) == shape


def test_an_actor_that_no_node_can_hold_is_refused():
    with pytest.raises(InputError, match="lower --threads"):
        pool_shape([{"CPU": 2}], None, 8, False)
