"""Prepared schemas on disk."""

import numpy as np

from fieldwise import Extractor, Model
from fieldwise.engine.disk import DiskCache

SCHEMA = {"properties": {"side": {"enum": ["north", "south"]}, "late": {"type": "boolean"}}, "required": ["side"]}


def test_a_second_process_starts_warm_with_the_same_numbers_and_survives_damage(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("FIELDWISE_CACHE", str(tmp_path))

    def predict():
        model = Model(tiny_folder, runtime="onnx", threads=1)
        model._engine.expect_one_text()
        return Extractor(SCHEMA, model=model, effort="fast").predict("The north gate.")

    cold, warm = predict(), predict()
    assert (cold.usage.cached_tokens, warm.usage.passes) == (0, 1)
    assert warm.fields == cold.fields
    for path in (tmp_path / "schemas").iterdir():
        content = bytearray(path.read_bytes())
        content[len(content) // 3] ^= 0xFF
        path.write_bytes(content)
    assert predict().fields == cold.fields


def test_the_folder_keeps_to_its_budget(tmp_path):
    cache = DiskCache(tmp_path, "scope", budget_bytes=30_000)
    for key in range(6):
        cache.save(key, [np.full(1000, key, np.int64)])
    cache.save("too large", [np.zeros(10_000)])
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 30_000
    assert cache.load(5)[0][0] == 5
    assert cache.load("too large") is None
    assert DiskCache(tmp_path, "another scope").load(5) is None
