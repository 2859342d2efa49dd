"""Task files that were edited, so that every checksum is right. `FUZZ_SECONDS=120` makes it a long run."""

import io
import json
import os
import random
import time
import zipfile
from itertools import count

import pytest
import safetensors.numpy
from support import tickets

from fieldwise import Extractor, FieldwiseError

ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2,
    1e308,
    float("nan"),
    "",
    "0",
    "3",
    "/queue",
    "hidden",
    [],
    [[]],
    ["x"],
    {},
    {"x": 1},
]


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key]) if key not in ("fields", "reliability", "coverage") else ()


def edited(content, generator):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        document = json.loads(archive.read("task.json"))
        arrays = safetensors.numpy.load(archive.read("arrays.safetensors"))
    (owner, key), name = generator.choice(list(places(document))), generator.choice(sorted(arrays))
    if (kind := generator.random()) < 0.65:
        owner[key] = generator.choice([*ODD_VALUES, name])
    elif kind < 0.8:
        del owner[key]
    else:
        array = arrays[name]
        arrays[name] = generator.choice([array[1:], array[:0], array.ravel(), array[None], array.astype("int8")]).copy()
    with zipfile.ZipFile(result := io.BytesIO(), "w") as archive:
        archive.writestr("task.json", json.dumps(document))
        archive.writestr("arrays.safetensors", safetensors.numpy.save(arrays))
    return result.getvalue()


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
def test_an_edited_task_answers_or_is_refused(tmp_path):
    names, model, path = ("queue", "odd", "tone", "code"), tickets.model(hidden=True), tmp_path / "t.task"
    schema, (texts, labels) = tickets.schema(*names), tickets.rows(180, *names)
    schema["properties"]["number"] = {"type": ["string", "null"]}
    labels = [label | {"number": text.split()[-1]} for text, label in zip(texts, labels, strict=True)]
    Extractor(schema, model=model).fit(texts, labels, max_error=0.2).save(path)
    content, refused, end = path.read_bytes(), 0, time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 0))
    for seed in count():
        if seed >= 150 and time.monotonic() > end:
            break
        path.write_bytes(edited(content, random.Random(seed)))
        try:
            result = Extractor.load(path, model=model).predict("refund now 41")
        except FieldwiseError:
            refused += 1
            continue
        assert 0 <= result.confidence <= 1, seed
    print(f"{seed} files, {refused} refused")
    assert seed / 2 < refused < seed


@pytest.mark.parametrize("part", ["centre", "scale"])
def test_a_number_in_place_of_an_array_is_refused(tmp_path, part):
    Extractor(tickets.schema("queue"), model=tickets.model()).fit(*tickets.rows(60, "queue")).save(tmp_path / "a.task")
    with zipfile.ZipFile(tmp_path / "a.task") as whole, zipfile.ZipFile(tmp_path / "b.task", "w") as changed:
        document = json.loads(whole.read("task.json"))
        document["fitted"]["heads"]["spaces"]["embedding"][part] = 1e30
        changed.writestr("task.json", json.dumps(document))
        changed.writestr("arrays.safetensors", whole.read("arrays.safetensors"))
    with pytest.raises(FieldwiseError, match="damaged"):
        Extractor.load(tmp_path / "b.task")
