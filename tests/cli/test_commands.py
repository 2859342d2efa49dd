"""`predict`, `generate` and `pull`, through the real entry point."""

import json
import subprocess
import sys

import pytest

HEAVY = {"numpy", "onnxruntime", "torch", "pydantic", "jsonschema", "llguidance", "tokenizers", "huggingface_hub"}


ANSWERS = ['{"queue": "[red]tech",', '{"town": "Århus\\u001b[2J"}']
TEXT = "From Århus\x1b[2J today."


def test_predict_writes_json_to_a_pipe_from_an_argument_or_standard_input(command):
    for given in ({}, {"stdin": TEXT.encode("utf-8-sig")}):
        status, output, errors = command("predict", "schema.json", *[TEXT][: not given], answers=ANSWERS, **given)
        assert (status, errors) == (0, "")
        assert json.loads(output)["value"] == {"queue": "[red]tech", "town": "Århus\x1b[2J"}
        assert json.loads(output)["fields"]["/town"]["span"] == [5, 14]


def test_predict_draws_a_table_on_a_terminal_and_keeps_text_as_text(command):
    status, output, _ = command("predict", "schema.json", TEXT, "--threshold", 1, answers=ANSWERS, terminal=True)
    assert status == 0
    for shown in ('"[red]tech"', "█", "confidence", "needs review: below_threshold"):
        assert shown in output
    assert "\x1b[2J" not in output
    assert json.loads(command("predict", "schema.json", TEXT, "--json", answers=ANSWERS, terminal=True)[1])["value"]


def test_explain_goes_to_standard_error(command):
    _, output, errors = command("predict", "schema.json", "From Århus.", "--explain", answers=ANSWERS)
    assert json.loads(output)["value"]["queue"] == "[red]tech"
    for shown in ("From Århus.", "/queue", "2 options", "copied from the text"):
        assert shown in errors


def test_explain_shows_no_prompt_that_goes_unused(command):
    errors = command("predict", "--field", "late: bool", "It came late.", "--explain", answers=["Yes"])[2]
    assert ("asked in full" in errors, "It came late." in errors, "computed once" in errors) == (True, True, False)


def test_a_preset_brings_its_own_text_and_says_so(command, tmp_path):
    preset = {"context": "It came late.", "schema": {"late": {"type": "boolean"}}}
    (tmp_path / "preset.json").write_text(json.dumps(preset))
    status, output, errors = command("predict", "preset.json", "--explain", answers=['{"late": true}'])
    assert (status, json.loads(output)["value"]) == (0, {"late": True})
    assert "preset's own" in errors
    assert "It came late." in errors
    assert command("predict", "preset.json", "", answers=[])[0] == 1


def test_generate_under_each_constraint(command, tmp_path):
    (tmp_path / "g.lark").write_text('start: "a, b" | "c"')
    (tmp_path / "s.yaml").write_text("enum: [no, maybe]")
    for option, value in (("--regex", "[a-c, ]+"), ("--grammar", "g.lark"), ("--choices", 'c, "a, b"')):
        assert command("generate", "Pick.", option, value, answers=["a, b"]) == (0, "a, b\n", "")
    _, output, _ = command("generate", "--schema", "s.yaml", "--json", stdin=b"Pick.", answers=['"no"'])
    assert (json.loads(output)["text"], json.loads(output)["finish_reason"]) == ('"no"', "stop")


def test_generate_streams_to_a_terminal_and_warns_of_a_cut(command):
    status, output, errors = command("generate", "Go.", "--max-tokens", 3, answers=["q\x1bzzzz"], terminal=True)
    assert (status, output) == (0, "q\\x1bz\n")
    assert "--max-tokens" in errors


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["predict", "lost.json", "A note."], "lost.json"),
        (["predict", "bad.json", "A note."], "#/properties/a/type"),
        (["predict", "schema.json"], "the text is empty"),
        (["predict", ".", "A note."], "cannot read"),
        (["generate", "Go.", "--regex", "(a"], "regex"),
        (["generate", "Go.", "--grammar", "lost.lark"], "lost.lark"),
        (["generate", "Go.", "--regex", "a{9}", "--max-tokens", 2], "budget of 2"),
    ],
)
def test_a_failure_is_one_line_and_status_1(command, tmp_path, arguments, cause):
    (tmp_path / "bad.json").write_text('{"properties": {"a": {"type": "text"}}}')
    status, output, errors = command(*arguments, answers=[])
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert errors.startswith("error: ")
    assert cause in errors


@pytest.mark.parametrize(
    "arguments",
    [["predict"], ["predict", "schema.json"], ["generate", "Go.", "--regex", "a", "--choices", "a"], ["pull", "--no"]],
)
def test_misuse_is_status_2(command, arguments):
    assert command(*arguments, terminal=True)[0] == 2


def test_pull_then_predict_with_a_real_runtime(command, tiny_folder, tmp_path):
    options = ["--model", tiny_folder, "--runtime", "onnx", "--precision", "float32", "--embedder", "none"]
    status, output, _ = command("pull", *options)
    assert (status, "is ready" in output) == (0, True)
    status, output, _ = command("predict", "schema.json", "From Ribe.", "--threads", 1, *options)
    assert status == 0
    assert json.loads(output)["value"]["town"] in "From Ribe."
    status, _, errors = command("pull", "--model", tmp_path, "--embedder", "none")
    assert (status, errors.count("\n")) == (1, 1)


@pytest.mark.parametrize(
    ("commands", "by_typer"),
    [([[]], set()), ([["predict"], ["generate"], ["pull"]], {"pydantic"})],  # Typer converts option values with it
)
def test_import_and_help_load_no_heavy_library(commands, by_typer):
    script = (
        "import sys, fieldwise\n"
        "from fieldwise.cli.main import app\n"
        f"for arguments in {commands}:\n"
        "    app([*arguments, '--help'], standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "predict" in done.stdout
    assert HEAVY & set(done.stderr.split()) <= by_typer
