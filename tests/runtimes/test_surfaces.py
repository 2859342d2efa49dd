"""The commands, the server and `fit` on every runtime, against the answers of the ONNX runtime."""

import json

import pytest
from runtimes.harness import RUNTIMES, model_path, open_model
from serve.conftest import serving
from typer.testing import CliRunner

from fieldwise import Extractor
from fieldwise.cli.main import app

SCHEMA = {
    "type": "object",
    "properties": {"queue": {"enum": ["billing", "tech"]}, "urgent": {"type": "boolean"}},
    "required": ["queue", "urgent"],
}
TEXTS = ["The invoice was charged twice.", "The parcel came a week late."]

pytestmark = pytest.mark.parametrize("runtime", RUNTIMES)


@pytest.fixture(scope="module")
def expected(tiny_model):
    return [result.to_dict() for result in Extractor(SCHEMA, model=tiny_model, embedder=None).predict_many(TEXTS)]


def assert_same(results, expected):
    assert [result["value"] for result in results] == [result["value"] for result in expected]
    assert [result["confidence"] for result in results] == pytest.approx([r["confidence"] for r in expected], abs=1e-3)


def test_predict_generate_and_run(runtime, tiny_folder, tiny_model, expected, tmp_path):
    def command(*arguments):
        model = ["--model", model_path(runtime, tiny_folder), "--runtime", runtime, "--precision", "float32"]
        outcome = CliRunner().invoke(app, [*map(str, [*arguments, *model]), "--threads", "1"], catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.output
        return outcome.stdout

    schema, rows, output = (tmp_path / name for name in ("schema.json", "rows.jsonl", "out.jsonl"))
    schema.write_text(json.dumps(SCHEMA))
    rows.write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    assert_same([json.loads(command("predict", schema, TEXTS[0], "--json"))], expected[:1])
    written = command("generate", "A year", "--regex", r"\d{4}")
    assert written.strip() == tiny_model.generate("A year", regex=r"\d{4}").text
    command("run", schema, rows, "-o", output)
    assert_same([json.loads(line) for line in output.read_text().splitlines()], expected)


def test_serve(runtime, tiny_folder, expected):
    with serving(open_model(runtime, tiny_folder), embedder_name=None) as server:
        assert_same(server.post("/v1/extract", json={"texts": TEXTS, "schema": SCHEMA}).json()["results"], expected)


def test_fit_says_when_it_had_no_hidden_states(runtime, tiny_folder):
    texts = [f"{TEXTS[index % 2]} {index}" for index in range(16)]
    labels = [{"queue": ["billing", "tech"][index % 2], "urgent": index % 2 == 1} for index in range(16)]
    extractor = Extractor(SCHEMA, model=open_model(runtime, tiny_folder), embedder=None).fit(texts, labels)
    assert any("no hidden states" in note for note in extractor.fit_report.notes) == (runtime == "llamacpp")
    assert extractor.predict(TEXTS[1]).fields["/queue"].calibrated
