"""The training command on tiny checkpoints, and its adapter in the product."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.tiny import write_checkpoint

from fieldwise import Extractor, Model, ModelError
from fieldwise.core.adapter import Adapter
from fieldwise.runtimes.checkpoint import find_checkpoint
from training.__main__ import main, open_decoder
from training.corpus import folders_under, read_folder
from training.trainer import Example, LowRank, Trainer

PROPERTIES = {
    "late": {"type": "boolean", "description": "It came late."},
    "queue": {"enum": ["pay", "payroll", "tech", None]},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}
ROWS = [
    {"text": "The parcel came a week after the promised day.", "labels": {"late": True, "queue": None}},
    {"text": "The invoice was charged twice.", "labels": {"late": False, "queue": "pay"}},
    {"text": "payroll tax", "labels": {"late": False, "queue": "payroll"}},
    {"text": "The weather was mild.", "labels": {"late": True, "queue": "tech"}},
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("data") / "post" / "tickets").mkdir(parents=True)
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return folder.parents[1]


@pytest.fixture(scope="module", params=["smollm3", "granite"])
def checkpoint(request, tmp_path_factory):
    settings = {"residual_multiplier": 0.3, "logits_scaling": 2.0} if request.param == "granite" else {}
    return write_checkpoint(tmp_path_factory.mktemp("model"), request.param, num_hidden_layers=6, **settings)


def train(work, checkpoint, data, steps):
    options = f"--steps {steps} --exit 3 --threads 1 --device cpu --precision float32".split()
    main([str(work), "--data", str(data), "--model", str(checkpoint), *options])
    return Adapter.load(work / "adapter.safetensors")


@pytest.fixture(scope="module")
def adapter_path(checkpoint, data, tmp_path_factory):
    """With random weights, which change the answers far more than a few steps would."""
    work, generator = tmp_path_factory.mktemp("work"), np.random.default_rng(0)
    adapter = train(work, checkpoint, data, 1)
    adapter.up[:] = generator.normal(0, 0.3, adapter.up.shape)
    adapter.save(work / "random.safetensors")
    return work / "random.safetensors"


def open_model(checkpoint):
    return Model(checkpoint, runtime="onnx", precision="float32", threads=1)


@pytest.fixture
def model(checkpoint, adapter_path, monkeypatch):
    monkeypatch.setenv("FIELDWISE_ADAPTER", str(adapter_path))
    return open_model(checkpoint)


def test_a_stopped_run_ends_as_an_uninterrupted_one_and_learns(checkpoint, data, tmp_path):
    whole = train(tmp_path / "whole", checkpoint, data, 20)
    train(tmp_path / "stopped", checkpoint, data, 7)
    assert train(tmp_path / "stopped", checkpoint, data, 20).id == whole.id
    losses = [step["loss"] for step in json.loads((tmp_path / "whole/losses.json").read_text())]
    assert sum(losses[10:]) < sum(losses[:10])  # ten steps go once through the same rows


def test_the_product_gives_the_probabilities_that_training_sees(model, checkpoint, adapter_path, data, tmp_path):
    saved, chunk = Adapter.load(adapter_path), read_folder(*folders_under(data))
    adapter = LowRank(6, 64, 6 - len(saved.down), 8)
    adapter.start_from(saved)
    with ThreadPoolExecutor(1) as pool:
        decoder = open_decoder(find_checkpoint(str(checkpoint)), tmp_path, "float32", torch.device("cpu"), pool)
        trainer = Trainer(decoder, model._engine.chat, adapter, saved.exit_layer, pool)
        (prompt,) = trainer.prompts([chunk])
    results = Extractor(SCHEMA, model=model).predict_many([row.text for row in chunk.rows])
    for row, result in zip(chunk.rows, results, strict=True):
        for question, answer in row.answers.items():
            shares = {option.value: option.probability for option in result.fields[question.field.pointer].options}
            loss = trainer.loss([Example(prompt, row, {question: 1.0})]).item()
            assert math.log(shares[question.options[answer]]) == pytest.approx(-loss, abs=2e-3)


@pytest.mark.parametrize("schema", [SCHEMA, {"late": "bool"}])
def test_every_effort_takes_one_pass(model, schema):
    results = []
    for effort in ("fast", "auto", "careful"):
        extractor = Extractor(schema, model=model, effort=effort)
        extractor.predict("First.")
        results.append(extractor.predict(ROWS[0]["text"]))
    assert [result.usage.passes for result in results] == [1, 1, 1]
    assert len({result.confidence for result in results}) == 1


def test_written_values_and_generation_stay_on_the_frozen_model(model, checkpoint, monkeypatch):
    schema, text = {"properties": PROPERTIES | {"note": {"type": "string", "maxLength": 8}}}, ROWS[1]["text"]
    schema["required"] = list(schema["properties"])
    monkeypatch.delenv("FIELDWISE_ADAPTER")
    frozen = open_model(checkpoint)
    with_adapter, without = (Extractor(schema, model=each).predict(text).fields for each in (model, frozen))
    assert with_adapter["/note"].value == without["/note"].value
    assert with_adapter["/note"].probability == pytest.approx(without["/note"].probability, rel=1e-3)
    assert with_adapter["/late"] != without["/late"]
    usage = [Extractor(schema, model=each, effort="fast").predict(text).usage for each in (model, frozen)]
    assert usage[0].input_tokens == usage[1].input_tokens  # the text is read once, under one prompt
    assert model.generate(text, max_tokens=5).text == frozen.generate(text, max_tokens=5).text


def test_a_task_keeps_the_reading_that_it_was_saved_with(model, checkpoint, monkeypatch, tmp_path):
    monkeypatch.delenv("FIELDWISE_ADAPTER")
    for made_with in (model, open_model(checkpoint)):
        extractor = Extractor(SCHEMA, model=made_with)
        extractor.save(tmp_path / "a.task")
        loaded = Extractor.load(tmp_path / "a.task", model=model)
        assert loaded.predict("Late.").confidence == extractor.predict("Late.").confidence


def test_an_adapter_is_for_its_own_weights_alone(model, tiny_folder, monkeypatch, tmp_path):
    assert model._engine.adapter is not None
    assert open_model(tiny_folder)._engine.adapter is None
    (tmp_path / "other").write_text("no adapter")
    monkeypatch.setenv("FIELDWISE_ADAPTER", str(tmp_path / "other"))
    with pytest.raises(ModelError, match="not an adapter"):
        open_model(tiny_folder)
