import random
import resource
import signal
import sqlite3

import psutil

from fieldwise.batch.worker import BATCH_ROWS

ROWS = 200


def uninterrupted(folder):
    folder.write_tickets(ROWS)
    assert folder.finish("--audit", "9", output="whole.jsonl")[0] == 3
    (folder.path / "reads.log").unlink()
    return folder.answers("whole.jsonl")


def test_a_run_killed_at_random_points_ends_as_an_uninterrupted_one(folder):
    expected = uninterrupted(folder)
    assert [row["id"] for row in expected] == [f"{i:04}" for i in range(ROWS)]
    assert len({row["confidence"] for row in expected}) == ROWS
    rng = random.Random(0)
    stops = [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]
    for number in stops:
        (folder.path / "signal").write_text(f"{len(folder.reads()) + rng.randrange(20, 60)} {number.value}")
        status, message = folder.finish("--audit", "9")
        assert (status, "same command" in message) == ((130, True) if number == signal.SIGINT else (-number, False))
        assert not (folder.path / "out.jsonl").exists()
    status, message = folder.finish("--audit", "9")
    assert (status, "Resuming after" in message) == (3, True)
    assert folder.answers() == expected
    assert len(folder.reads()) <= ROWS + len(stops) * BATCH_ROWS
    assert [path.name for path in folder.path.glob("*out*")] == ["out.jsonl"]


def test_a_full_disk_loses_one_batch_at_most(folder):
    expected = uninterrupted(folder)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (90_000, 90_000))

    status, message = folder.finish("--audit", "9", preexec_fn=limit_file_size)
    assert (status, "free some space" in message) == (1, True)
    assert 2 * BATCH_ROWS < len(folder.reads()) < ROWS
    assert folder.finish("--audit", "9")[0] == 3
    assert folder.answers() == expected
    assert len(folder.reads()) <= ROWS + BATCH_ROWS


def test_a_second_run_on_the_same_output_is_refused(folder):
    folder.write_tickets(80)
    (folder.path / "signal").write_text(f"50 {signal.SIGSTOP.value}")
    first = folder.start()
    while first.poll() is None and psutil.Process(first.pid).status() != psutil.STATUS_STOPPED:
        psutil.wait_procs([psutil.Process(first.pid)], timeout=0.05)
    assert folder.finish("--restart", "--overwrite") == (
        1,
        "error: another run is writing out.jsonl; wait for it to end, or name another output\n",
    )
    first.kill()
    first.wait()
    # The documented format, read by a plain client.
    database = sqlite3.connect(folder.path / "out.jsonl.unfinished")
    assert database.execute("PRAGMA user_version").fetchone() == (2,)
    assert database.execute("SELECT row FROM outcomes WHERE failed").fetchall() == [(6,)]
    assert database.execute("SELECT value FROM facts WHERE name = 'rows'").fetchone() == ("80",)
    database.close()
