"""What a caller is told when a runtime cannot serve."""

import re
from pathlib import Path

import pytest
from runtimes.harness import open_model

import fieldwise
from fieldwise import Model, ModelError
from fieldwise.runtimes import cores, hub, loading, sessions


def test_auto_opens_what_the_architecture_needs(folder_of):
    assert Model(folder_of("hybrid"), device="cpu", threads=1)._engine.info.runtime == "torch"


@pytest.mark.parametrize(("name", "runtime"), [("a/b", "mlx"), ("a/b", "torch"), ("a/b:c.gguf", "llamacpp")])
def test_a_missing_extra_gets_its_install_command_before_any_download(name, runtime, monkeypatch):
    monkeypatch.setattr(loading, "find_spec", lambda library: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match=re.escape(f'pip install ".[{runtime}]"')):
        Model(name, runtime=runtime)


def test_a_format_that_the_runtime_cannot_read(folder_of):
    with pytest.raises(ModelError, match="a GGUF file; use runtime='llamacpp'"):
        Model("model.gguf", runtime="torch")
    with pytest.raises(ModelError, match="is no GGUF file"):
        Model(folder_of("attention"), runtime="llamacpp")


@pytest.mark.parametrize("runtime", ["torch", "mlx", "llamacpp"])
@pytest.mark.parametrize("option", [{"precision": "int3"}, {"device": "abacus"}])
def test_an_unknown_precision_or_device_is_named(runtime, option, folder_of):
    with pytest.raises(ModelError, match=repr(*option.values())):
        open_model(runtime, folder_of("attention"), **option)


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/box", {"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "max 100000"}, 2),
        ("3:cpu,cpuacct:/unseen", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_threads_follow_a_containers_quota(own, files, expected, tmp_path, monkeypatch):
    for name, content in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert (cores.usable_cores(), sessions._default_threads()) == (expected, min(expected, 16))


def test_a_gpu_is_reserved_only_where_it_would_be_used():
    cases = [("torch",), ("auto", "a/b"), ("onnx", "a/b"), ("auto", "a/b", "int8"), ("auto", "a/b:c.gguf")]
    assert [loading.reserves_gpu(*case) for case in cases] == [True, True, False, False, False]


def test_no_vendor_is_imported_outside_the_runtimes():
    package = Path(fieldwise.__file__).parent
    vendor = re.compile(r"^\s*(from|import) (fieldwise\.runtimes\.)?(onnx|mlx|torch|transformers|llama_?cpp)", re.M)
    outside = [path for path in package.rglob("*.py") if not path.is_relative_to(package / "runtimes")]
    assert outside
    assert [path.name for path in outside if vendor.search(path.read_text(encoding="utf-8"))] == []


def test_no_runtime_is_named_outside_the_runtimes():
    package = Path(fieldwise.__file__).parent
    outside = [path for path in package.rglob("*.py") if not path.is_relative_to(package / "runtimes")]
    outside = [
        path for path in outside if not path.is_relative_to(package / "backends/remote")
    ]  # a server names itself
    name = re.compile('"(onnx|mlx|torch|llamacpp)"')
    assert [path.name for path in outside if name.search(path.read_text(encoding="utf-8"))] == []


@pytest.mark.parametrize("runtime", ["auto", "onnx", "llamacpp"])
def test_other_ways_of_naming_a_gguf_file_are_told_ours(runtime, tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "_fetch", lambda *_: None)  # a repository of GGUF files alone
    for name in ("llama3:8b", "owner/tiny-GGUF:Q4_K_M", "owner/tiny-GGUF"):
        with pytest.raises(ModelError, match=re.escape("owner/repository:file.gguf")):
            Model(name, runtime=runtime)
    (tmp_path / "tiny.gguf").write_bytes(b"GGUF")
    with pytest.raises(ModelError, match=re.escape(f"such as {tmp_path / 'tiny.gguf'}")):
        Model(tmp_path, runtime=runtime)
