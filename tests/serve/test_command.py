import json
import re
import socket
import subprocess
import sys

import httpx
import pytest
from support.tiny import write_checkpoint
from typer.testing import CliRunner

from fieldwise import Extractor, InputError, Model
from fieldwise.cli.flags import Flags
from fieldwise.cli.main import app
from fieldwise.cli.served import Served, _by_name
from fieldwise.schema.plan import compile_plan


def test_it_serves_its_tasks_and_finishes_the_work_in_hand_on_sigterm(tiny_model, tmp_path, monkeypatch):
    schema = {"type": "object", "properties": {"late": {"type": "boolean"}}, "required": ["late"]}
    (tmp_path / "parcels.json").write_text(json.dumps(schema))
    monkeypatch.setenv("FIELDWISE_API_KEY", "secret")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    saved = Extractor(schema, model=tiny_model, embedder=None, instructions="Be strict.")
    saved.save(tmp_path / "strict.task")
    (tmp_path / "other").mkdir()
    other = Extractor(schema, model=Model(write_checkpoint(tmp_path / "other", seed=1), threads=1), embedder=None)
    other.save(tmp_path / "other.task")
    command = [sys.executable, "-m", "fieldwise", "serve", "parcels.json", "strict.task", "other.task", "--port", "0"]
    command += ["--threads", "1", "--embedder", "none"]
    process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    try:
        said = ""
        while not said.endswith(" ready\n"):
            said += (line := process.stderr.readline())
            assert line, said
        url = re.search(r"http://127\.0\.0\.1:\d+", said)[0]
        assert httpx.get(f"{url}/v1/models", trust_env=False).status_code == 401
        with httpx.Client(
            base_url=url, headers={"authorization": "Bearer secret"}, trust_env=False, timeout=120
        ) as http:
            result = http.post("/v1/extract", json={"text": "A private matter.", "task": "parcels"}).json()
            assert list(result["value"]) == ["late"]
            assert result["usage"]["cached_tokens"] > 0
            result = http.post("/v1/extract", json={"text": "Late again.", "task": "strict"}).json()
            assert result["confidence"] == pytest.approx(saved.predict("Late again.").confidence)
            result = http.post("/v1/extract", json={"text": "Late again.", "task": "other"}).json()
            assert result["confidence"] == pytest.approx(other.predict("Late again.").confidence)
            long = {"type": "array", "items": {"type": "boolean"}, "minItems": 100, "maxItems": 100}
            body = {"model": "any", "messages": [{"role": "user", "content": "Go"}], "stream": True}
            body["response_format"] = {"type": "json_schema", "json_schema": {"schema": long}}
            with http.stream("POST", "/v1/chat/completions", json=body) as response:
                process.terminate()
                *_, last, done = filter(None, response.iter_lines())
        assert (json.loads(last[6:])["choices"][0]["finish_reason"], done) == ("stop", "data: [DONE]")
        said += process.communicate(timeout=120)[1]
    finally:
        process.kill()
    assert process.returncode == 0
    assert "/v1/extract 200" in said
    assert not re.search("private|secret|warning", said)


@pytest.mark.parametrize("arguments", [["--api-key", ""], ["--api-key", "two words"], ["a/t.json", "b/t.task"]])
def test_bad_arguments_are_usage_errors(arguments):
    assert CliRunner().invoke(app, ["serve", *arguments]).exit_code == 2


def test_a_taken_port_is_reported_before_a_model_is_loaded(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = ["serve", "--port", str(taken.getsockname()[1]), "--model", str(tmp_path)]
        with pytest.raises(InputError, match="--port"):
            CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.parametrize("host", ["0.0.0.0", ""])
def test_beyond_loopback_it_takes_a_key_or_a_flag_that_says_there_is_none(host, monkeypatch):
    started = []
    monkeypatch.delenv("FIELDWISE_API_KEY", raising=False)
    monkeypatch.setattr(Served, "service", lambda _, **settings: settings)
    monkeypatch.setattr("fieldwise.serve.running.share_one_heap", lambda: None)
    monkeypatch.setattr("fieldwise.serve.running.run", lambda settings, _: started.append(settings))  # never listens

    def start(*more):
        return CliRunner().invoke(app, ["serve", "--host", host, "--port", "0", *more], catch_exceptions=False)

    with pytest.raises(InputError, match=r"anyone who can reach 0\.0\.0\.0 .* --no-api-key"):
        start()
    assert start("--api-key", "secret", "--no-api-key").exit_code == 2
    start("--api-key", "secret")
    start("--no-api-key", "--allow-host", "triage")
    assert [(s["api_key"], s["allowed_hosts"]) for s in started] == [("secret", [host]), (None, [host, "triage"])]


def test_a_wildcard_that_the_shell_left_names_tasks(tmp_path):
    for name in ("a.task", "b.task", "[b].json"):
        (tmp_path / name).touch()
    assert list(_by_name([str(tmp_path / "*.task"), str(tmp_path / "[b].json")])) == ["a", "b", "[b]"]


def test_tasks_are_named_by_file_class_or_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    places = ["a/triage.task", "a/types.py:Ticket", "invoice/schema.json", "fraud/schema.yaml", "schema.json"]
    assert list(_by_name(places)) == ["triage", "Ticket", "invoice", "fraud", tmp_path.name]


def test_a_clients_doubtful_schema_is_neither_logged_nor_remembered(recwarn):
    Served(Flags(), [], "serve")
    assert compile_plan({"total": "nmber"}).schema.warnings
    assert not recwarn
