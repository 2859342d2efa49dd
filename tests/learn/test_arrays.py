"""The learning itself, against scikit-learn, SciPy and simulations whose truth is known."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, logit, softmax
from scipy.stats import binomtest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import f1_score
from support import tickets

from fieldwise.learn import bound, metrics, training
from fieldwise.learn.softmax import Prior, apply_platt, fit_platt, fit_stacking
from fieldwise.learn.training import UNKNOWN, Target, Trainer


def trained_on(texts, vectors, labels, checked):
    trainer = Trainer(texts, checked)
    trainer.add("embedding", vectors)
    trained = trainer.train(("words", "embedding"), {"q": Target(labels, 4)})
    return trainer, trained["q"], trainer.heads(trained)


def test_leave_one_out_scores_equal_refitting_without_the_row(monkeypatch):
    monkeypatch.setattr(training, "_PENALTIES", (0.3,))
    generator, texts = np.random.default_rng(0), tickets.rows(30)[0]
    vectors, labels = generator.normal(size=(30, 5)).astype(np.float32), generator.integers(3, size=30)
    labels[7] = UNKNOWN
    trainer, trained, _ = trained_on(texts, vectors, labels, 30)
    kernel = trainer._kernel({"words": 0.5, "embedding": 0.5}, np.arange(30), np.arange(30))
    for row in (0, 7, 29):
        others = np.array([other for other in range(30) if other not in (row, 7)])
        ridge = KernelRidge(alpha=0.3, kernel="precomputed").fit(kernel[others][:, others], np.eye(4)[labels[others]])
        assert trained.tables[0, row] == pytest.approx(ridge.predict(kernel[[row]][:, others])[0], abs=1e-5)


@pytest.mark.parametrize("part_rows", [3000, 16])
def test_a_stored_head_scores_a_row_as_training_did(monkeypatch, part_rows):
    monkeypatch.setattr(training, "_PART_ROWS", part_rows)
    generator, texts = np.random.default_rng(1), tickets.rows(40)[0]
    vectors = generator.normal(size=(40, 5)).astype(np.float32)
    labels = vectors[:, :3].argmax(axis=1)
    labels[:3] = UNKNOWN
    _, trained, heads = trained_on(texts, vectors, labels, 25)
    for row in range(3):
        found = heads.logprobs(texts[row], {"embedding": vectors[row]}, {})["q"]
        assert found == pytest.approx(trained.logprobs[row], abs=5e-3)


def test_a_stacking_recovers_a_temperature_and_a_bias():
    generator = np.random.default_rng(2)
    scores, bias = log_softmax(generator.normal(size=(6000, 3)) * 4, axis=1), np.array([1.0, 0.0, -1.0])
    labels = (softmax(0.4 * scores + bias, axis=1).cumsum(axis=1) < generator.random((6000, 1))).sum(axis=1)
    stacking = fit_stacking(scores[None], labels, Prior((1.0,), (1.0,), 2.0))
    assert [*stacking.weights, *stacking.bias] == pytest.approx([0.4, *bias], abs=0.08)


def test_platt_scaling_mends_overconfidence():
    generator = np.random.default_rng(3)
    stated = expit(generator.normal(2, 3, 4000))
    stacking = fit_platt(stated, generator.random(4000) < expit(logit(stated) / 2 - 1))
    assert apply_platt(stacking, expit(4)) == pytest.approx(expit(1), abs=0.03)


@pytest.mark.parametrize(
    ("power", "floor", "counts"), [(3, 0.0, (250, 300)), (1, 0.01, (30, 300)), (1, 0.052, (0, 30))]
)
def test_the_bound_holds_at_its_stated_rate(power, floor, counts):
    """A row of confidence c is wrong with chance floor + 0.4 (1 - c)^power, so each threshold's risk is known."""
    generator, broken, certified = np.random.default_rng(4), 0, 0

    def draw(count):
        confidences = generator.random(count)
        return confidences, generator.random(count) < floor + 0.4 * (1 - confidences) ** power

    for _ in range(300):
        thresholds = bound.plan_thresholds(*draw(300), np.ones(300), 1000, 0.05)
        threshold = bound.certify(thresholds, *draw(1000), 0.05).threshold
        certified += threshold is not None
        broken += threshold is not None and floor + 0.4 * (1 - threshold) ** power / (power + 1) > 0.05
    assert broken <= 0.1 * 300
    assert counts[0] <= certified <= counts[1]


def test_the_bound_is_the_exact_binomial_one():
    assert bound.fewest_rows(0.05) == 45
    for rows, errors in [(44, 0), (45, 0), (76, 1), (77, 1), (300, 9), (300, 10)]:
        passes = binomtest(errors, rows, 0.05, alternative="less").pvalue <= 0.1
        assert (bound.certify([0.5], np.ones(rows), np.arange(rows) < errors, 0.05).threshold == 0.5) == passes


def test_metrics_match_their_references():
    generator, ones = np.random.default_rng(5), np.ones(200)
    expected, found = generator.integers(4, size=(2, 200))
    macro = metrics.f1([{v} for v in expected], [{v} for v in found], ones, macro=True)
    assert macro == pytest.approx(f1_score(expected, found, average="macro"))
    pooled = metrics.f1([{v} - {0} for v in expected], [{v} - {0} for v in found], ones, macro=False)
    assert pooled == pytest.approx(f1_score(expected, found, labels=[1, 2, 3], average="micro"))
    right, stated = expected == found, generator.random(200)
    wilson = binomtest(int(right.sum()), 200).proportion_ci(method="wilson")
    assert metrics.share(right, ones)[1] == pytest.approx([wilson.low, wilson.high])
    gaps = [abs(stated[part].mean() - right[part].mean()) for part in np.split(np.argsort(stated), 5)]
    assert metrics.calibration(stated, right, ones)[0] == pytest.approx(np.mean(gaps))
    for point in metrics.coverage(stated, right, ones):
        kept = stated >= point["threshold"]
        assert (point["accepted"], point["error"]) == pytest.approx((kept.mean(), 1 - right[kept].mean()))
