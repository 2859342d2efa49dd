"""The cache of converted models."""

import os
import shutil
import subprocess
import sys

import pytest
from support import SMALL_MODEL
from support.tiny import write_checkpoint

from fieldwise import Extractor, Model
from fieldwise.runtimes import checksums
from fieldwise.runtimes.onnx import convert

SCHEMA = {"type": "boolean"}
PREDICT = f"""
import sys, fieldwise
print(fieldwise.Extractor({SCHEMA}, model=fieldwise.Model(sys.argv[1], runtime="onnx")).predict("hello").confidence)
"""
DIE_AFTER_TWO_STAGES = """
import os, signal
from fieldwise.runtimes.onnx.stages import StageWriter
write = StageWriter.write_stage
StageWriter.write_stage = lambda self, index: write(self, index) if index < 2 else os.kill(os.getpid(), signal.SIGKILL)
"""


def start(program, model, **environment):
    command = [sys.executable, "-c", program, str(model)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment)


def confidence(folder):
    return Extractor(SCHEMA, model=Model(folder, runtime="onnx")).predict("hello").confidence


def test_a_killed_conversion_and_then_two_at_once_leave_one_sound_copy(tiny_folder, tmp_path):
    killed = start(DIE_AFTER_TWO_STAGES + PREDICT, tiny_folder, FIELDWISE_CACHE=str(tmp_path))
    assert killed.communicate()[0] == ""
    assert [path.suffix for path in (tmp_path / "onnx").iterdir() if path.is_dir()] == [".unfinished"]

    racers = [start(PREDICT, tiny_folder, FIELDWISE_CACHE=str(tmp_path)) for _ in range(2)]
    assert [float(racer.communicate()[0]) for racer in racers] == [confidence(tiny_folder)] * 2
    assert [path.suffix for path in (tmp_path / "onnx").iterdir() if path.is_dir()] == [""]


def test_the_key_follows_the_weights_and_not_the_folder(tmp_path):
    folder = write_checkpoint(tmp_path / "model", seed=1)
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert Model(copy)._engine.info.revision == Model(folder)._engine.info.revision
    before = confidence(folder)
    assert confidence(write_checkpoint(folder, seed=2)) != before


@pytest.mark.parametrize("name", ["stage1.weights", "stage2.onnx", "embedding.npy", "checksums.json"])
@pytest.mark.parametrize("damage", ["a byte", "gone"])
def test_a_damaged_conversion_is_made_again(name, damage, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("FIELDWISE_CACHE", str(tmp_path))
    expected, path = confidence(tiny_folder), next(tmp_path.glob(f"onnx/*/{name}"))
    status, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:200] + bytes([content[200] ^ 0x80]) + content[201:])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    if damage == "gone":
        path.unlink()
    assert confidence(tiny_folder) == expected
    assert name == "checksums.json" or path.read_bytes() == content


def test_a_start_reads_no_weights_to_check_them_and_a_copied_cache_is_kept(tiny_folder, tmp_path, monkeypatch):
    read, plain = [], checksums._read_digest
    monkeypatch.setenv("FIELDWISE_CACHE", str(tmp_path / "first"))
    Model(tiny_folder, runtime="onnx")
    monkeypatch.setattr(checksums, "_read_digest", lambda path: read.append(path) or plain(path))
    monkeypatch.setattr(convert, "_write_stages", None)
    Model(tiny_folder, runtime="onnx")
    assert not read
    monkeypatch.setenv("FIELDWISE_CACHE", str(shutil.copytree(tmp_path / "first", tmp_path / "copy")))
    for _ in range(2):
        Model(tiny_folder, runtime="onnx")
    assert len(read) == len(set(read)) > 0


def test_a_conversion_with_no_checksums_is_made_again(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("FIELDWISE_CACHE", str(tmp_path))
    expected = confidence(tiny_folder)
    next(tmp_path.glob("onnx/*/checksums.json")).unlink()
    next(tmp_path.glob("onnx/*/stage1.onnx")).write_bytes(b"\xff" * 10)
    assert confidence(tiny_folder) == expected


def test_a_model_that_was_pulled_opens_no_connection(small_model):
    no_network = """
import socket
def refuse(*arguments): raise SystemExit("the network was used")
socket.socket.connect = socket.getaddrinfo = refuse
"""
    output = start(no_network + PREDICT, SMALL_MODEL).communicate()[0]
    assert float(output) == Extractor(SCHEMA, model=small_model).predict("hello").confidence
