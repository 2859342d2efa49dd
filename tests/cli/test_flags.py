"""The flags that several commands share."""

import json
import re
import shlex
from pathlib import Path

import pytest
import typer
from rich.text import Text
from support import tickets
from support.stub import stub_model, wants

from fieldwise import Extractor, InputError
from fieldwise.backends import models
from fieldwise.cli.flags import Flags
from fieldwise.cli.main import app

ROOT = Path(__file__).parents[2]
FIELDS = ["--field", "queue: [billing, tech]", "--field=urgent: bool"]
ANSWERS = ['{"queue": "tech",', '{"urgent": true}']


@pytest.fixture
def opened(monkeypatch):
    """What each model was opened with."""
    calls = []

    def open_runtime(name, **options):
        calls.append({"name": name, **options})
        return stub_model(wants(*ANSWERS))._engine.runtime

    monkeypatch.setattr(models, "open_runtime", open_runtime)
    return calls


@pytest.mark.parametrize(
    "name", ["predict", "run", "fit", "eval", "label", "generate", "serve", "mcp", "demo", "bench"]
)
def test_every_command_with_a_model_takes_all_of_its_options(name):
    flags = {flag for parameter in typer.main.get_command(app).commands[name].params for flag in parameter.opts}
    assert {"--model", "--revision", "--device", "--cache-bytes", "--base-url", "--api-key"} <= flags
    assert ("--model-api-key" in flags) == (name == "serve")
    assert "--fallback" in flags or name not in ("run", "eval", "serve")
    assert "--examples" in flags or name in ("generate", "demo", "bench")


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_help_loses_no_words_to_markup(name):
    own = typer.main.get_command(app).commands[name]
    for text in filter(None, [own.help, *(parameter.help for parameter in own.params)]):
        assert Text.from_markup(text).plain == text


def test_the_models_options_reach_it(command, opened):
    options = ["--model", "a/b", "--revision", "v2", "--device", "cuda:1", "--threads", 3, "--cache-bytes", "1.5MB"]
    assert command("predict", *FIELDS, "A note.", *options)[0] == 0
    assert [opened[0][key] for key in ("name", "revision", "device", "threads")] == ["a/b", "v2", "cuda:1", 3]
    assert Flags(cache_bytes=0).open_model().prefixes._budget_bytes == 0
    for wrong in (["--cache-bytes", "lots"], ["--cache-bytes", "-1"], ["--effort", "most"]):
        assert command("predict", *FIELDS, "A note.", *wrong)[0] == 2


def test_fields_take_the_place_of_the_schema(command, tmp_path):
    for line in (["A note.", *FIELDS], [*FIELDS, "--", "--field"]):
        assert json.loads(command("predict", *line, answers=ANSWERS)[1])["value"] == {"queue": "tech", "urgent": True}
    assert command("predict", "schema.json", "A note.", "--instructions", "--field", answers=ANSWERS)[0] == 0
    (tmp_path / "in.csv").write_text("text,queue,urgent\nA note.,tech,no\n")
    report = json.loads(command("eval", "in.csv", *FIELDS, answers=ANSWERS)[1])
    assert [report["fields"][name]["accuracy"] for name in ("/queue", "/urgent")] == [1, 0]
    status, _, errors = command("predict", "--field", "urgent: bol", "A note.", answers=ANSWERS)
    assert (status, "bool" in errors) == (1, True)


def test_examples_come_from_a_file_of_labels(tmp_path):
    schema = {
        "properties": {
            "urgent": {"type": "boolean"},
            "total": {"type": ["number", "null"]},
            "town": {"type": "string"},
        },
        "required": ["urgent", "total"],
    }
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    (path := tmp_path / "rows.csv").write_text("Text;Urgent;total;town\nPay 5 now;yes;5;Ribe\nHello;no;;\n")
    assert Flags(examples=str(path)).read_task(str(tmp_path / "schema.json")).examples == (
        ("Pay 5 now", {"urgent": True, "total": 5, "town": "Ribe"}),
        ("Hello", {"urgent": False, "total": None}),
    )
    path.write_text("text,urgent,total\nPay 5 now,,5\n")
    with pytest.raises(InputError, match=r"rows\.csv, \w+ 2: an example needs a value for /urgent"):
        Flags(examples=str(path)).read_task(str(tmp_path / "schema.json"))


def test_effort_applies_to_a_task_until_it_is_fitted(tmp_path):
    extractor, path = Extractor(tickets.schema("queue"), model=tickets.model(), embedder=None), str(tmp_path / "a.task")
    extractor.save(path)
    assert Flags(effort="careful").read_task(path).effort == "careful"
    extractor.fit(*tickets.rows(30, "queue")).save(path)
    for flags, cause in ((Flags(effort="careful"), "own effort"), (Flags(examples="rows.csv"), "own prompt")):
        with pytest.raises(InputError, match=cause):
            flags.read_task(path)


def test_a_fallback_is_a_model_or_a_task(command, opened, tmp_path):
    (tmp_path / "in.csv").write_text("text\nA note.\n")
    line = ["run", *FIELDS, "in.csv", "-o", "out.jsonl", "--threshold", 1, "--model", "a/small", "--fallback"]
    status, _, errors = command(*line, "lost.task")
    assert (status, "lost.task" in errors, opened) == (1, True, [])
    assert command(*line, "a/large")[0] == 0
    assert [call["name"] for call in opened] == ["a/small", "a/large"]
    assert json.loads((tmp_path / "out.jsonl").read_text())["source"] == "fallback"


def test_the_manuals_examples_of_predict(command, tmp_path):
    page = (ROOT / "docs/reference/commands.md").read_text()
    lines = re.findall(r"^fieldwise (predict .*)", page, re.MULTILINE)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "rows.csv").write_text(re.search(r"printf '(.*)'", page)[1].replace("\\n", "\n"))
    assert len(lines) == 3
    for line in lines:
        status, output, errors = command(*shlex.split(line), answers=ANSWERS)
        assert (status, errors) == (0, "")
        assert json.loads(output)["value"]
