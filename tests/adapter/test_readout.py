"""The readout's fit, against scikit-learn and against the product's own reader."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from support.tiny import write_checkpoint

from fieldwise import Extractor, Model
from fieldwise.backends.local import LocalBackend
from fieldwise.read.raw_scores import Memory
from fieldwise.read.weights import SHIPPED, read_weights
from training import readout
from training.__main__ import main
from training.corpus import read_folder
from training.replay import Replay

PROPERTIES = {
    "late": {"type": "boolean", "description": "It came late."},
    "paid": {"type": "boolean"},
    "queue": {"enum": ["pay", "tech", None]},
    "team": {"enum": ["north", "south"]},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}
TEXTS = ["The parcel came a week late.", "The invoice was charged twice.", "payroll tax", "The weather was mild."]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for name in ("a", "b"):
        (folder := root / "post" / name).mkdir(parents=True)
        (folder / "schema.json").write_text(json.dumps(SCHEMA | {"description": f"A note of kind {name}."}))
        labels = [
            {"late": False, "paid": False, "queue": queue, "team": "north"} for queue in ("pay", "tech", None, None)
        ]
        rows = ({"text": text, "labels": own} for text, own in zip(TEXTS, labels, strict=True))
        (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return root


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("model"), "smollm3")


def yes_or_no_table(features, labels, schemas):
    slopes = np.zeros((2 * len(labels), len(readout.NAMES)))
    slopes[1::2, -features.shape[1] :] = features
    starts = 2 * np.arange(len(labels))
    return readout.Table(np.zeros(len(slopes)), slopes, starts, starts + labels, np.full(len(labels), "kind"), schemas)


def test_the_fit_is_a_logistic_regression_and_leaves_other_weights_alone():
    generator, start = np.random.default_rng(0), readout.as_vector(SHIPPED)
    features = generator.normal(size=(4000, 2)) * [1, 30]
    labels = (features @ [1.5, -0.04] + generator.logistic(size=4000) > 0).astype(int)
    found = readout.fit(yes_or_no_table(features, labels, np.zeros(4000)), start)
    expected = LogisticRegression(C=1e6, fit_intercept=False, tol=1e-8).fit(features, labels).coef_[0]
    assert found[-2:] == pytest.approx(expected, rel=0.01)
    assert found[:-2] == pytest.approx(start[:-2])


def test_a_schema_that_is_left_out_teaches_nothing_about_itself():
    labels = np.repeat([0, 1], 50)
    table = yes_or_no_table(np.ones((100, 1)), labels, labels.astype(str))
    assert np.exp(readout.left_out(table, readout.as_vector(SHIPPED))[table.right]).max() < 0.1


def test_the_table_says_what_the_reader_does_under_other_weights(checkpoint, data):
    replay = Replay(read_folder(data / "post" / "a"), Model(str(checkpoint))._engine, Memory())
    table = readout.tabulate([replay], readout.as_vector(SHIPPED))
    other = replace(SHIPPED, keyed_boolean=tuple(w + 0.4 for w in SHIPPED.keyed_boolean), combined_choice=(0.45, 0.3))
    read = np.concatenate([answer.logprobs for answer in replay.answers(other)])
    assert table.logprobs(readout.as_vector(other)) == pytest.approx(read, abs=0.01)
    assert table.logprobs(readout.as_vector(SHIPPED)) != pytest.approx(read, abs=0.1)


def test_the_command_learns_from_the_rows_and_asks_the_model_nothing_twice(checkpoint, data, tmp_path, monkeypatch):
    arguments = [str(tmp_path), "--readout", "--data", str(data), "--model", str(checkpoint), "--steps", "2"]
    main([*arguments, "--threads", "1"])
    first = (tmp_path / "readout.json").read_text()
    extractor = Extractor(SCHEMA, model=Model(str(checkpoint)), embedder=None)
    result = extractor._pipeline.with_settings(weights=read_weights(first)).predict("Another note.")
    assert (result.value["late"], result.value["paid"]) == (False, False)
    assert result.fields["/late"].probability > 0.9
    monkeypatch.delattr(LocalBackend, "grow")
    main([*arguments, "--threads", "1"])
    assert (tmp_path / "readout.json").read_text() == first
    (start := tmp_path / "start.json").write_text(json.dumps(asdict(SHIPPED)))
    main([*arguments, "--threads", "1", "--start", str(start)])
    fitted, blended = (readout.as_vector(read_weights(own)) for own in (first, (tmp_path / "readout.json").read_text()))
    assert blended == pytest.approx((fitted + readout.as_vector(SHIPPED)) / 2, abs=2e-3)
