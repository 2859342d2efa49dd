"""Which runtime `auto` takes on machines that the tests make up, and the check of a device against the CPU."""

import json
import logging

import numpy as np
import pytest
import torch
from runtimes.harness import require
from typer.testing import CliRunner

from fieldwise import InputError, Model
from fieldwise.cli.main import app
from fieldwise.runtimes import choosing, rows
from fieldwise.runtimes.checkpoint import Checkpoint
from fieldwise.runtimes.torch import weights
from fieldwise.runtimes.torch.runtime import TorchRuntime

LLAMA = {"model_type": "llama", "hidden_size": 64, "num_attention_heads": 4, "torch_dtype": "bfloat16"}
GB = 10**9


@pytest.fixture
def machine(monkeypatch):
    """What the libraries say of the hardware is made up, and nothing above that."""

    def become(kind, room):
        monkeypatch.setattr(choosing.platform, "system", lambda: "Darwin" if kind == "apple" else "Linux")
        monkeypatch.setattr(choosing.platform, "machine", lambda: "arm64")
        monkeypatch.setattr(choosing, "_LINUX_GPU_FILES", [__file__])
        monkeypatch.setattr(weights, "has_gpu", lambda: kind != "cpu")
        if kind == "apple":
            require("mlx")
            monkeypatch.setattr("mlx.core.metal.is_available", lambda: True)
            monkeypatch.setattr("mlx.core.device_info", lambda _: {"max_recommended_working_set_size": room})
            monkeypatch.setattr(weights, "choose_device", lambda _: torch.device("mps"))
            monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda *_: True)
            monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: room)
            monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 0)
        elif kind != "cpu":
            monkeypatch.setattr(weights, "choose_device", lambda _: torch.device("cuda:0"))
            monkeypatch.setattr(torch.cuda, "device", lambda _: torch.no_grad())
            monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: kind != "old card")
            monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (room, 80 * GB))

    return become


@pytest.mark.parametrize(
    ("kind", "room", "config", "options", "expected"),
    [
        ("cpu", 0, LLAMA, {}, ("onnx", None)),
        ("cpu", 0, LLAMA, {"precision": "bfloat16"}, ("torch", None)),
        ("cpu", 0, LLAMA, {"device": "cuda:1"}, ("torch", "cuda:1")),
        ("cpu", 0, {"model_type": "lfm2"}, {}, ("torch", None)),
        ("cpu", 0, LLAMA | {"quantization": {"bits": 4}}, {}, ("mlx", None)),
        ("card", 8, LLAMA, {}, ("torch", None)),
        ("card", 6, LLAMA, {}, ("onnx", "cpu")),
        ("card", 6, LLAMA, {"device": "gpu"}, ("torch", "gpu")),
        ("card", 6, {"model_type": "lfm2"}, {}, ("torch", "cpu")),
        ("card", 8, LLAMA, {"precision": "float32"}, ("onnx", "cpu")),
        ("card", 80, LLAMA, {"device": "cpu"}, ("onnx", "cpu")),
        ("card", 80, LLAMA, {"precision": "int8"}, ("onnx", None)),
        ("old card", 11, LLAMA, {}, ("onnx", "cpu")),
        ("old card", 16, LLAMA, {}, ("torch", None)),
        ("apple", 11, LLAMA, {}, ("mlx", None)),
        ("apple", 5, LLAMA, {}, ("onnx", "cpu")),
        ("apple", 5, LLAMA, {"device": "gpu"}, ("mlx", "gpu")),
        ("apple", 11, LLAMA, {"device": "mps"}, ("torch", "mps")),
        ("apple", 11, {"model_type": "bloom"}, {}, ("torch", None)),
    ],
)
def test_a_gpu_is_taken_where_a_model_of_6_gb_fits_it(kind, room, config, options, expected, machine, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"metadata": {"total_size": 6_150_000_000}}))
    machine(kind, room * GB)
    choice = choosing.choose_runtime(Checkpoint("a", "0", tmp_path, is_local=True), **options)
    assert (choice.runtime, choice.device) == expected


def test_passing_a_gpu_over_is_said_with_the_sizes(machine, folder_of, caplog):
    folder = folder_of("attention")
    machine("card", GB // 2)
    assert Model(folder, threads=1)._engine.info.runtime == "onnx"
    ((_, level, message),) = caplog.record_tuples
    assert (level, "1.1 GB on the GPU, which has room for 0.5 GB" in message) == (logging.WARNING, True)


def bench(folder, *options):
    schema = {"late": "bool", "queue": ["billing", "tech", "north"], "urgent": "bool"}
    (path := folder.parent / "checked.json").write_text(json.dumps(schema))
    line = ["bench", str(path), "The parcel came a week late.", "--check", "--model", str(folder), "--threads", "1"]
    return CliRunner().invoke(app, [*line, "--embedder", "none", *options], catch_exceptions=False)


def test_the_check_passes_a_sound_device_and_fails_one_that_ignores_the_mask(folder_of, monkeypatch):
    folder = folder_of("attention")
    sound = bench(folder, "--runtime", "torch")
    assert (sound.exit_code, json.loads(sound.stdout)["fields"]) == (0, 3)

    def open_on(runtime, checkpoint, *, device, open_it=TorchRuntime.__init__, mask=rows.Pass.mask, **options):
        monkeypatch.setattr(rows.Pass, "mask", mask if device == "cpu" else lambda step, _: np.ones_like(step.visible))
        open_it(runtime, checkpoint, device=device, **options)

    monkeypatch.setattr(TorchRuntime, "__init__", open_on)
    broken = bench(folder, "--runtime", "torch")
    assert (broken.exit_code, json.loads(broken.stdout)["agrees"]) == (1, False)


def test_the_check_does_not_compare_the_cpus_own_runtime_with_itself(folder_of):
    with pytest.raises(InputError, match="onnx has no other device"):
        bench(folder_of("attention"), "--device", "cpu")
