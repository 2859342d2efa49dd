import ipaddress
import json
import os
import pickle
import shutil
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
from fieldwise.cli.flags import Flags
from fieldwise.cli.run import _can_use_gpu
from fieldwise.cli.travel import travelling

ROWS = 160
CLUSTER = """
import sys
from fieldwise.batch.ray_session import ray_session
with ray_session() as ray:
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""
# A local Ray stands for a cluster that has room for one actor so far.
GROWING = """
from types import SimpleNamespace
from fieldwise import Document
from fieldwise.batch import ray_data
from fieldwise.batch.ray_session import ray_session
from fieldwise.batch.worker import Item

def open_pipeline(threads, resumed):
    from fieldwise.batch import worker
    worker.identity = lambda pipeline: {}
    pages = lambda texts: (f"page {text.page_of(9)}" for text in texts)
    return SimpleNamespace(caveats=list, fallback=None, predict_many=pages)

def batches():
    import ray.data
    pool = ray.data.ActorPoolStrategy
    ray.data.ActorPoolStrategy = lambda **own: print("from", own["initial_size"], "to", own["max_size"]) or pool(**own)
    yield from ([Item(row, "a.pdf", Document("one, two and more", (0, 5)), None)] for row in range(5))

ray_data.ray_session, ray_data.pool_shape = lambda address: ray_session(), lambda *given: (1, 2, 0)
for reply in ray_data.answer_on_ray(open_pipeline, batches(), None, address="cluster"):
    print(reply.outcomes[0][1]["error"])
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


def test_a_class_travels_with_the_modules_beside_it_and_its_examples(tmp_path):
    sent = tmp_path / "sent"
    (sent / "kinds_here").mkdir(parents=True)
    (sent / "kinds_here" / "queues.py").write_text("from typing import Literal\nQueue = Literal['tech', 'billing']")
    (sent / "ticket.py").write_text(
        "import pydantic\nfrom kinds_here.queues import Queue\nclass Ticket(pydantic.BaseModel):\n    queue: Queue"
    )
    (sent / "private.py").write_text("KEY = 'not imported'")
    (sent / "rows.csv").write_text("text,queue\nNo sound,tech\n")
    flags, schema = Flags(examples=str(sent / "rows.csv")), f"{sent / 'ticket.py'}:Ticket"
    flags.read_task(schema)
    packed = pickle.dumps(travelling(flags, schema))
    shutil.rmtree(sent)
    program = (
        "import pickle, sys\nfrom fieldwise.cli.flags import Flags\nFlags.open_pipeline = Flags.read_task\n"
        "task = pickle.load(sys.stdin.buffer)()\nprint(task.plan.schema.document, task.examples)"
    )
    shown = subprocess.run([sys.executable, "-c", program], input=packed, capture_output=True)
    assert (b"billing" in shown.stdout, b"No sound" in shown.stdout) == (True, True), shown.stderr
    assert b"not imported" not in packed


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, True),
        ({"runtime": "torch"}, True),
        ({"runtime": "onnx"}, False),
        ({"device": "cpu"}, False),
        ({"precision": "int8"}, False),
        ({"model": "owner/name:file.gguf"}, False),
        ({"base_url": "http://localhost:11434"}, False),
    ],
)
def test_a_gpu_is_reserved_wherever_the_model_would_take_one(folder, given, expected):
    flags = Flags(**given)
    assert _can_use_gpu(flags, flags.read_task(str(folder.path / "schema.json"))) is expected


def test_a_pool_grows_with_its_cluster_and_documents_keep_their_pages():
    finished = subprocess.run([sys.executable, "-c", GROWING], capture_output=True, text=True, timeout=400)
    assert finished.stdout.splitlines() == ["from 1 to 5", *["a.pdf: page 2"] * 5], finished.stderr
