"""`fieldwise models`, and which weights a task takes for its own, on caches that the tests make."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import huggingface_hub.constants
import pytest

from fieldwise import Extractor, Model, ModelError
from fieldwise.core.runtime import DEFAULT_MODEL

SMALL, FIRST, SECOND = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "a" * 40, "b" * 40
SCHEMA = {"properties": {"late": {"type": "boolean"}}, "required": ["late"]}


@pytest.fixture(autouse=True)
def download(tmp_path, monkeypatch):
    """Puts files into an empty hub cache, as a download would."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("FIELDWISE_CACHE", str(tmp_path / "cache"))

    def put(name, files, commit=FIRST):
        root = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        for folder in ("blobs", "refs", f"snapshots/{commit}"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        (root / "refs/main").write_text(commit)
        for file_name, content in files.items():
            (blob := root / "blobs" / hashlib.sha256(content).hexdigest()).write_bytes(content)
            (root / "snapshots" / commit / file_name).symlink_to(blob)
        return root

    return put


def test_the_recommended_are_listed_with_nothing_on_disk(command):
    rows = json.loads(command("models")[1])
    assert [row["name"] for row in rows if row["default"]] == [DEFAULT_MODEL]
    assert all(row["download_bytes"] and row["downloaded_bytes"] + row["converted_bytes"] == 0 for row in rows)
    assert "3.4 GB" in command("models", terminal=True)[1]


def test_removing_one_model_leaves_the_others(command, download, tmp_path):
    for name, size in ((SMALL, 1000), (f"{SMALL}-fork", 300)):
        download(name, {"model.safetensors": b"w" * size})
        (folder := tmp_path / "cache/onnx" / f"{name.replace('/', '--')}--{FIRST}--int8-1").mkdir(parents=True)
        (folder / "0.onnx").write_bytes(b"c" * (size // 2))

    def on_disk():
        rows = json.loads(command("models")[1])
        sizes = {row["name"]: (row["downloaded_bytes"], row["converted_bytes"]) for row in rows}
        return {name: own for name, own in sizes.items() if any(own)}

    assert on_disk() == {SMALL: (1000, 500), f"{SMALL}-fork": (300, 150)}
    page = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()
    listing, removal = (line.split() for line in re.findall(r"^fieldwise (models.*)", page, re.MULTILINE))
    assert SMALL in command(*listing)[1]
    status, _, errors = command(*removal)
    assert (status, "--yes" in errors) == (1, True)
    assert command(*removal, terminal=True, stdin=b"\n")[0] == 1
    assert SMALL in on_disk()
    assert command(*removal, "--yes") == (0, f"Removed {SMALL}, which frees 1.5 kB.\n", "")
    for name in (SMALL, "", "*", "..", str(tmp_path)):
        status, _, errors = command("models", "--remove", name)
        assert (status, "nothing is stored" in errors) == (1, True)
    assert on_disk() == {f"{SMALL}-fork": (300, 150)}
    assert command("models", "--remove", f"{SMALL}-fork", terminal=True, stdin=b"y\n")[0] == 0
    assert on_disk() == {}


def test_a_folder_of_the_users_own_loses_only_its_conversion(command, tiny_folder, tmp_path):
    before = sorted(tiny_folder.iterdir())
    Model(tiny_folder, runtime="onnx", precision="float32", threads=1)
    assert json.loads(command("models")[1])[-1]["name"].startswith("local:")
    assert command("models", "--remove", tiny_folder)[0] == 0
    assert (list((tmp_path / "cache/onnx").glob("*/")), sorted(tiny_folder.iterdir())) == ([], before)


def test_the_content_of_the_weights_decides_whether_they_are_a_tasks_own(download, tiny_folder, tmp_path):
    files = {path.name: path.read_bytes() for path in tiny_folder.iterdir()}
    root = download("owner/tiny", files)
    made = Extractor(SCHEMA, model=Model("owner/tiny", runtime="onnx", precision="float32", threads=1))
    made.save(task := tmp_path / "a.task")
    expected = pytest.approx(made.predict("A note.").confidence, abs=1e-5)
    shutil.rmtree(root)
    assert Extractor.load(task, model=tiny_folder).predict("A note.").confidence == expected
    download("owner/tiny", files | {"README.md": b"A new commit."}, SECOND)
    assert Extractor.load(task).predict("A note.").confidence == expected
    other = shutil.copytree(tiny_folder, tmp_path / "other")
    (other / "model.safetensors").write_bytes(files["model.safetensors"][:-4] + bytes(4))
    with pytest.raises(ModelError, match="made with the model owner/tiny"):
        Extractor.load(task, model=other)
