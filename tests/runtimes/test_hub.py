"""Downloads and the identity of models, with the hub's real client against a hub on loopback."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub.constants
import pytest
from support.tiny import CHATML

from fieldwise import ModelError
from fieldwise.runtimes.checkpoint import find_checkpoint, find_gguf
from fieldwise.runtimes.fingerprint import fingerprint, same_weights

NAME, FIRST, SECOND = "owner/tiny", "a" * 40, "b" * 40
FILES = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b"{}",
    "tokenizer_config.json": b"{ }",
    "chat_template.jinja": CHATML.encode(),
    "model.safetensors": b"weights",
    "tiny.gguf": b"GGUF weights",
}


def etag(name, content):
    if name.endswith((".safetensors", ".gguf")):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    state = SimpleNamespace(commits={FIRST: dict(FILES)}, is_gated=False, is_mirror=False, requests=[], lost=())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append((self.command, self.path))
            kind, revision, name = re.search(r"tiny(?:/(\w+)/(\w+))?/?([^?]*)", self.path).groups()
            commit = revision if revision in state.commits else list(state.commits)[-1]
            files, status, headers = state.commits[commit], 200, {"X-Repo-Commit": commit}
            body = json.dumps({"id": NAME, "sha": commit}).encode()
            if state.is_mirror and (kind != "resolve" or name not in files):
                status, headers = 404, {}
            elif kind == "resolve" and name not in files:
                status, headers["X-Error-Code"] = 404, "EntryNotFound"
            elif name in state.lost:
                status = 400
            elif kind == "tree":
                listed = [{"type": "file", "path": n, "size": len(c), "oid": etag("", c)} for n, c in files.items()]
                body = json.dumps(listed).encode()
            elif kind == "resolve" and state.is_gated:
                status, headers["X-Error-Code"] = 403, "GatedRepo"
            elif kind == "resolve":
                body, headers["ETag"] = files[name], f'"{etag(name, files[name])}"'
            self.send_response(status)
            for key, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET  # fmt: skip

        def log_message(self, *_):
            pass

    def use_cache(name, *, offline=False):
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / name))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        state.use_cache = use_cache
        use_cache("cache")
        yield state
        server.shutdown()


@pytest.mark.parametrize("with_listing", [True, False])
def test_a_download_that_stopped_early_is_finished_or_refused(with_listing, hub):
    arrived = [name for name in FILES if name != "chat_template.jinja"]
    if with_listing:
        huggingface_hub.snapshot_download(NAME, allow_patterns=arrived)
    for name in arrived:
        huggingface_hub.hf_hub_download(NAME, name)
    hub.use_cache("cache", offline=True)
    with pytest.raises(ModelError, match="stopped early"):
        find_checkpoint(NAME)
    hub.use_cache("cache")
    assert (find_checkpoint(NAME).folder / "chat_template.jinja").read_text() == CHATML


def test_a_mirror_that_serves_only_files_gives_a_whole_model_of_one_commit(hub):
    hub.is_mirror = True
    checkpoint = find_checkpoint(NAME)
    hub.commits[SECOND] = FILES | {"model.safetensors": b"newer"}
    assert (checkpoint.revision, checkpoint.weight_files()[0].read_bytes()) == (FIRST, b"weights")
    assert (checkpoint.folder / "chat_template.jinja").read_text() == CHATML
    hub.use_cache("cache", offline=True)
    assert find_checkpoint(NAME).weight_files() == checkpoint.weight_files()


def test_a_mirror_gives_shards_and_names_what_it_lacks(hub):
    hub.is_mirror, files = True, hub.commits[FIRST]
    files["model.safetensors.index.json"] = json.dumps({"weight_map": {"a": "a.safetensors"}}).encode()
    files["a.safetensors"] = files.pop("model.safetensors")
    assert [path.name for path in find_checkpoint(NAME).weight_files()] == ["a.safetensors"]
    with pytest.raises(ModelError, match=r"has no other\.gguf"):
        find_gguf(f"{NAME}:other.gguf")


@pytest.mark.parametrize("lost", ["chat_template.jinja", "tokenizer.json"])
def test_a_file_that_fails_is_not_taken_for_one_that_the_model_lacks(lost, hub):
    hub.is_mirror, hub.lost = True, [lost]
    for _ in range(2):
        with pytest.raises(ModelError, match="cannot download"):
            find_checkpoint(NAME)
    hub.lost = ()
    assert (find_checkpoint(NAME).folder / lost).read_bytes() == FILES[lost]


def test_weights_in_the_shared_store_of_xet_match_a_copy(hub, tmp_path):
    blob = find_checkpoint(NAME).weight_files()[0].resolve()
    blob.symlink_to(blob.rename(tmp_path / ("c" * 64)))
    copy = folder_of_files(tmp_path / "same")
    assert fingerprint(NAME, FIRST) == fingerprint(*copy)
    assert same_weights(NAME, FIRST, "a fingerprint that was made from Xet's hash", *copy)


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_model_that_has_no_template_is_not_asked_about_again(is_mirror, hub):
    hub.is_mirror = is_mirror
    del hub.commits[FIRST]["chat_template.jinja"]
    find_checkpoint(NAME).weight_files()
    hub.requests.clear()
    assert find_checkpoint(NAME).weight_files()[0].read_bytes() == b"weights"
    assert hub.requests == []


def test_a_gated_model_says_how_to_get_in(hub):
    hub.is_gated = True
    with pytest.raises(ModelError, match=r"gated model.*HF_TOKEN"):
        find_checkpoint(NAME)


def folder_of_files(folder, **changes):
    folder.mkdir()
    for name, content in FILES.items():
        (folder / name).write_bytes(changes.get(name.partition(".")[0], content))
    return str(folder), find_checkpoint(str(folder)).revision


@pytest.mark.parametrize("known_by", ["fingerprint", "cache", "hub"])
def test_a_folder_is_the_hub_model_if_its_content_is(known_by, hub, tmp_path):
    find_checkpoint(NAME).weight_files()
    stored = (NAME, FIRST, fingerprint(NAME, FIRST) if known_by == "fingerprint" else None)
    hub.use_cache("cache" if known_by == "cache" else "another", offline=known_by != "hub")
    hub.requests.clear()
    assert same_weights(*stored, *folder_of_files(tmp_path / "same"))
    assert not same_weights(*stored, *folder_of_files(tmp_path / "trained", model=b"other"))
    assert not same_weights(*stored, *folder_of_files(tmp_path / "worded", chat_template=b"other"))
    assert not [path for method, path in hub.requests if method == "GET" and path.endswith("safetensors")]


def test_a_downloaded_folder_knows_its_commit_on_a_machine_with_no_network(hub, tmp_path):
    huggingface_hub.snapshot_download(NAME, local_dir=tmp_path / "downloaded")
    folder = str(shutil.copytree(tmp_path / "downloaded", tmp_path / "carried"))
    hub.use_cache("another", offline=True)
    assert same_weights(NAME, FIRST, None, folder, find_checkpoint(folder).revision)
    (tmp_path / "carried" / "model.safetensors").write_bytes(b"other")
    assert not same_weights(NAME, FIRST, None, folder, find_checkpoint(folder).revision)


@pytest.mark.parametrize(("content", "is_same"), [(FILES["tiny.gguf"], True), (b"GGUF other", False)])
def test_a_new_commit_matters_only_if_it_changes_the_file(content, is_same, hub):
    hub.commits[SECOND] = FILES | {"README.md": b"New", "tiny.gguf": content}
    name = f"{NAME}:tiny.gguf"
    assert find_gguf(name).revision == SECOND
    assert same_weights(name, FIRST, None, name, SECOND) is is_same


def test_a_file_may_be_renamed(tmp_path):
    (old := tmp_path / "old.gguf").write_bytes(b"GGUF weights")
    stored = (str(old), find_gguf(str(old)).revision, None)
    new = old.rename(tmp_path / "new.gguf")
    assert same_weights(*stored, str(new), find_gguf(str(new)).revision)
    new.write_bytes(b"GGUF weighty")
    assert not same_weights(*stored, str(new), find_gguf(str(new)).revision)
