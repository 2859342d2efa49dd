"""The command line and the manual's examples, on a server."""

import json
import re
import shlex
from pathlib import Path

from support import tickets
from support.stub import wants

from fieldwise import Extractor
from fieldwise.backends import models
from fieldwise.backends.remote.engine import RemoteEngine
from fieldwise.cli.flags import Flags

PAGE = (Path(__file__).parents[3] / "docs/reference/model-servers.md").read_text()
ANSWERS = wants('{"queue": "billing",', '{"queue": "billing"}', '{"urgent": true}', "Answer: billing\n", "Yes")


def test_the_manuals_examples(serve, command, capsys):
    server = serve(ANSWERS)
    server.names = ["granite3.3:2b"]
    page = PAGE.replace("http://localhost:11434", server.url)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("{'queue': 'billing', 'urgent': True}")
    done = command(*shlex.split(re.search(r"^fieldwise (predict .*)", page, re.MULTILINE)[1]), "--explain")
    assert json.loads(done.stdout)["value"] == {"queue": "billing"}, done.stderr
    assert f"granite3.3:2b at {server.url} (vllm)" in done.stderr


def test_generate_works_and_bench_says_why_it_cannot(serve, command):
    url = serve(wants("Hello")).url
    assert command("generate", "Go.", "--base-url", url).stdout == "Hello\n"
    done = command("bench", "--embedder", "none", FIELDWISE_BASE_URL=url)
    assert (done.returncode, done.stderr.count("\n"), "leave --base-url" in done.stderr) == (1, 1, True), done.stderr


def test_whose_the_server_is(serve, monkeypatch, tmp_path):
    monkeypatch.setattr(models, "open_runtime", lambda *_, **__: tickets.model()._engine.runtime)
    Extractor(tickets.schema("queue"), model=tickets.model(), embedder=None).save(task := str(tmp_path / "a.task"))
    (schema := tmp_path / "a.json").write_text(json.dumps(tickets.schema("queue")))
    url = serve(ANSWERS).url

    def served(place, **flags):
        pipeline = Flags(base_url=url, **flags).open_pipeline(str(place))
        return [isinstance(own.engine(), RemoteEngine) for own in (pipeline, pipeline.fallback) if own]

    assert served(schema) == [True]
    assert served(task) == [False]
    assert served(schema, fallback="stub") == [False, True]
    assert served(schema, model="stub", fallback="stub") == [True, True]
