"""The training command on tiny checkpoints, and its adapter in the product."""

import json
import math
import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.tiny import write_checkpoint
from typer.testing import CliRunner

from fieldwise import Extractor, Model, ModelError
from fieldwise.cli.main import app
from fieldwise.core.adapter import Adapter
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.raw_scores import Memory
from fieldwise.read.reader import Request
from fieldwise.runtimes.checkpoint import find_checkpoint
from training import curve
from training.__main__ import main, open_decoder
from training.corpus import read_folder
from training.levels import with_other_levels
from training.trainer import Example, Trainer, Weights

PROPERTIES = {
    "late": {"type": "boolean", "description": "It came late."},
    "queue": {"enum": ["pay", "payroll", "tech", None]},
}
OPEN = {"fee": {"type": ["number", "null"]}, "name": {"type": ["string", "null"], "maxLength": 12}}
MIXED = {"type": "object", "properties": PROPERTIES | OPEN, "required": [*PROPERTIES, *OPEN]}
MIXED_ROWS = [
    {"text": "Ann Lee paid 1,250.00 late.", "labels": {"late": True, "fee": 1250, "name": "Ann Lee"}},
    {"text": "Nothing was paid.", "labels": {"fee": None, "name": None}},
]
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}
ROWS = [
    {"text": "The parcel came a week after the promised day.", "labels": {"late": True, "queue": None}},
    {"text": "The invoice was charged twice.", "labels": {"late": False, "queue": "pay"}},
    {"text": "payroll tax", "labels": {"late": False, "queue": "payroll"}},
    {"text": "The weather was mild.", "labels": {"late": True, "queue": "tech"}},
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for name, schema, rows in (("a", SCHEMA, ROWS), ("b", MIXED, MIXED_ROWS)):
        (folder := root / "post" / name).mkdir(parents=True)
        (folder / "schema.json").write_text(json.dumps(schema))
        (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return root


@pytest.fixture(scope="module", params=["smollm3", "granite"])
def checkpoint(request, tmp_path_factory):
    settings = {"residual_multiplier": 0.3, "logits_scaling": 2.0} if request.param == "granite" else {}
    return write_checkpoint(tmp_path_factory.mktemp("model"), request.param, num_hidden_layers=6, **settings)


def train(work, checkpoint, data, steps, *more):
    options = f"--steps {steps} --exits 2 3 4 --writing-exit 4 --threads 1 --device cpu --precision float32".split()
    main([str(work), "--data", str(data), "--model", str(checkpoint), *options, *more])
    return Adapter.load(work / "adapter.safetensors")


@pytest.fixture(scope="module")
def adapter_path(checkpoint, data, tmp_path_factory):
    """With random weights, which change the answers far more than a few steps would."""
    work, generator = tmp_path_factory.mktemp("work"), np.random.default_rng(0)
    adapter = train(work, checkpoint, data, 1)
    for part in adapter.parts.values():
        part.up[:] = generator.normal(0, 0.3, part.up.shape)
    adapter.save(work / "random.safetensors")
    return work / "random.safetensors"


def open_model(checkpoint):
    return Model(checkpoint, runtime="onnx", precision="float32", threads=1)


@pytest.fixture
def model(checkpoint, adapter_path, monkeypatch):
    monkeypatch.setenv("FIELDWISE_ADAPTER", str(adapter_path))
    return open_model(checkpoint)


def test_a_stopped_run_ends_as_an_uninterrupted_one_and_learns(checkpoint, data, tmp_path):
    rate = ("--rate", "0.005")  # so that 14 steps learn more than their rows differ
    whole = train(tmp_path / "whole", checkpoint, data, 14, *rate)
    train(tmp_path / "stopped", checkpoint, data, 5, *rate)
    assert train(tmp_path / "stopped", checkpoint, data, 14, *rate).id == whole.id
    steps = json.loads((tmp_path / "whole/losses.json").read_text())
    for part in ("deciding", "writing"):
        assert sum(step[part] for step in steps[7:]) < sum(step[part] for step in steps[:7])


def test_echoed_rows_teach_deciding_and_leave_writing_as_it_was(checkpoint, data, adapter_path, tmp_path):
    before = Adapter.load(adapter_path)
    after = train(tmp_path, checkpoint, data, 3, "--start", str(adapter_path), "--echoes", "2", "--deciding-only")
    assert not np.array_equal(after.deciding.up, before.deciding.up)
    np.testing.assert_array_equal(after.writing.up, before.writing.up)
    assert after.sharpness["presence"] == pytest.approx(before.sharpness["presence"])


def test_the_curve_scores_an_adapter_as_the_product_answers(model, checkpoint, data, adapter_path, tmp_path, capsys):
    other = tmp_path / "adapter.safetensors"  # read first, so that the texts come from its cache
    train(tmp_path, checkpoint, data, 1)
    options = ["--data", data / "post" / "a", "--model", checkpoint, "--precision", "float32", "--threads", 2]
    curve.main(list(map(str, [tmp_path, other, adapter_path, *options])))
    loss = float(re.findall(r"cross-entropy ([\d.]+)", capsys.readouterr().out)[1])
    results = Extractor(SCHEMA, model=model).predict_many([row["text"] for row in ROWS])
    logprobs = [
        math.log(option.probability)
        for row, result in zip(ROWS, results, strict=True)
        for name, label in row["labels"].items()
        for option in result.fields[f"/{name}"].options
        if option.value == label
    ]
    assert loss == pytest.approx(-np.mean(logprobs), abs=2e-3)


@pytest.fixture
def loss_of(model, checkpoint, adapter_path, tmp_path):
    saved = Adapter.load(adapter_path)
    weights = Weights(6, 64, 6 - len(saved.deciding.down), 8)
    weights.start_from(saved)
    with ThreadPoolExecutor(1) as pool:
        decoder = open_decoder(find_checkpoint(str(checkpoint)), tmp_path, "float32", torch.device("cpu"), pool)
        trainer = Trainer(decoder, model._engine.chat, weights, pool)

        def loss(chunk, row, asked, exit_layer):
            (prompt,) = trainer.prompts([chunk])
            return trainer.losses([Example(prompt, row, {asked: 1.0}, exit_layer)]).sum().item()

        yield loss


@pytest.mark.parametrize(("folder", "effort", "exit_layer"), [("a", "fast", 2), ("a", "auto", 3), ("b", "auto", 4)])
def test_the_product_gives_the_probabilities_that_training_sees(model, loss_of, data, folder, effort, exit_layer):
    chunk = read_folder(data / "post" / folder)
    extractor = Extractor(SCHEMA if folder == "a" else MIXED, model=model, effort=effort)
    for row, result in zip(chunk.rows, extractor.predict_many([row.text for row in chunk.rows]), strict=True):
        for question, answer in row.answers.items():
            shares = {option.value: option.probability for option in result.fields[question.field.pointer].options}
            loss = loss_of(chunk, row, question, exit_layer)
            assert math.log(shares[question.options[answer]]) == pytest.approx(-loss, abs=2e-3)


def test_so_it_does_for_whether_a_value_is_stated(model, loss_of, data):
    chunk = read_folder(data / "post" / "b")
    row, pipeline = chunk.rows[1], Extractor(MIXED, model=model)._pipeline
    (reading,) = pipeline.read([Request(row.text, pipeline.readout)])
    for field in row.values:
        assert reading.uncorrected[field.key].logprobs[1] == pytest.approx(-loss_of(chunk, row, field, 4), abs=2e-3)


def folder_of(root, properties, rows):
    (root / "schema.json").write_text(json.dumps({"properties": properties, "required": list(properties)}))
    (root / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return read_folder(root)


def test_so_it_does_for_each_option_of_a_shortlist(model, loss_of, tmp_path):
    things = ("bicycle", "kettle", "sofa", "guitar", "umbrella", "tractor")
    items = [f"{colour} {thing}" for colour in ("red", "blue", "green", "black", "white", "pink") for thing in things]
    text = "A red and blue kettle."
    chunk = folder_of(tmp_path, {"item": {"enum": items}}, [{"text": text, "labels": {"item": "blue kettle"}}])
    (row,) = chunk.rows
    assert [q.field.options[q.member] for q, answer in row.answers.items() if answer == 0] == ["blue kettle"]
    assert len(row.answers) > 1

    store = {}
    pipeline = Extractor(chunk.plan.schema.document, model=model)._pipeline
    pipeline = Pipeline(pipeline.task, pipeline.model, memory=Memory(store))
    pipeline.predict("First.")
    store.clear()
    assert pipeline.predict(text).usage.passes == 1
    (raw,) = store.values()
    seen = [-loss_of(chunk, row._replace(answers={question: 0}), question, 3) for question in row.answers]
    assert sorted(scores.logprobs[0] for scores in raw.answers.values()) == pytest.approx(sorted(seen), abs=2e-3)


@pytest.mark.parametrize(("level", "shares"), [(0, [0.85, 0.15, 0, 0]), (2, [0, 0.15, 0.7, 0.15])])
def test_the_levels_next_to_the_right_one_share_in_the_loss(model, loss_of, tmp_path, level, shares):
    scale = {"size": {"enum": ["a", "b", "c", "d"], "x-ordered": True}}
    chunk = folder_of(tmp_path, scale, [{"text": "Large.", "labels": {"size": "abcd"[level]}}])
    options = Extractor(chunk.plan.schema.document, model=model).predict("Large.").fields["/size"].options
    expected = -np.dot(shares, [math.log(option.probability) for option in sorted(options, key=lambda o: o.value)])
    assert loss_of(chunk, chunk.rows[0], chunk.plan.questions[0], 3) == pytest.approx(expected, abs=2e-3)


def test_other_names_for_levels_keep_each_answer_in_its_place(tmp_path):
    levels = ["terrible", "bad", "okay", "good", "great"]
    rows = [{"text": "So.", "labels": {"stay": level, "late": level == "bad"}} for level in levels]
    chunk = folder_of(tmp_path, {"stay": {"enum": levels, "x-ordered": True}, "late": {"type": "boolean"}}, rows)
    names = set()
    for seed in range(30):
        renamed = with_other_levels(chunk, random.Random(seed))
        stay, late = renamed.plan.questions
        assert [(row.answers[stay], row.answers[late]) for row in renamed.rows] == [(n, int(n != 1)) for n in range(5)]
        assert len(set(stay.options)) == 5
        names.add(stay.options)
    assert len(names) > 20


def test_shrinking_scales_the_deciding_change_alone(checkpoint, data, adapter_path, tmp_path):
    before = Adapter.load(adapter_path)
    after = train(tmp_path, checkpoint, data, 0, "--start", str(adapter_path), "--shrink", "0.25")
    changes = [adapter.deciding.down @ adapter.deciding.up for adapter in (before, after)]
    np.testing.assert_allclose(changes[1], changes[0] / 4, atol=1e-4)
    np.testing.assert_array_equal(after.writing.up, before.writing.up)


@pytest.mark.parametrize("schema", [SCHEMA, {"late": "bool"}])
@pytest.mark.parametrize("effort", ["fast", "auto", "careful"])
def test_every_effort_takes_one_pass(model, schema, effort):
    extractor = Extractor(schema, model=model, effort=effort)
    extractor.predict("First.")
    assert extractor.predict(ROWS[0]["text"]).usage.passes == 1


def test_values_are_written_with_it_and_generation_stays_on_the_frozen_model(model, checkpoint, monkeypatch):
    schema, text = {"properties": PROPERTIES | {"note": {"type": "string", "maxLength": 8}}}, ROWS[1]["text"]
    schema["required"] = list(schema["properties"])
    monkeypatch.delenv("FIELDWISE_ADAPTER")
    frozen = open_model(checkpoint)
    adapted, plain = (Extractor(schema, model=each, effort="fast").predict(text) for each in (model, frozen))
    assert adapted.fields["/note"] != plain.fields["/note"]
    assert adapted.fields["/late"] != plain.fields["/late"]
    assert adapted.usage.input_tokens == plain.usage.input_tokens  # the text is read once, under one prompt
    assert model.generate(text, max_tokens=5).text == frozen.generate(text, max_tokens=5).text


def test_a_task_keeps_the_reading_that_it_was_saved_with(model, checkpoint, monkeypatch, tmp_path):
    monkeypatch.delenv("FIELDWISE_ADAPTER")
    for made_with in (model, open_model(checkpoint)):
        extractor = Extractor(SCHEMA, model=made_with)
        extractor.save(tmp_path / "a.task")
        loaded = Extractor.load(tmp_path / "a.task", model=model)
        assert loaded.predict("Late.").confidence == extractor.predict("Late.").confidence


def test_pull_leaves_nothing_to_convert(checkpoint, adapter_path, monkeypatch, tmp_path):
    monkeypatch.setenv("FIELDWISE_ADAPTER", str(adapter_path))
    monkeypatch.setenv("FIELDWISE_CACHE", str(tmp_path))
    options = ["--model", str(checkpoint), "--runtime", "onnx", "--precision", "float32", "--embedder", "none"]
    assert CliRunner().invoke(app, ["pull", *options]).exit_code == 0
    pulled = set(tmp_path.rglob("*.onnx"))
    assert open_model(checkpoint)._engine.adapter is not None
    assert set(tmp_path.rglob("*.onnx")) == pulled != set()


def test_an_adapter_is_for_its_own_weights_alone(model, tiny_folder, monkeypatch, tmp_path):
    assert model._engine.adapter is not None
    assert open_model(tiny_folder)._engine.adapter is None
    (tmp_path / "other").write_text("no adapter")
    monkeypatch.setenv("FIELDWISE_ADAPTER", str(tmp_path / "other"))
    with pytest.raises(ModelError, match="not an adapter"):
        open_model(tiny_folder)
