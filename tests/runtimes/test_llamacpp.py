"""What is peculiar to llama.cpp: the file's own tokenizer, its limits, and files that it cannot run."""

import random
import shutil

import pytest
from runtimes.harness import SHAPES, assert_like_reference, model_path, open_runtime, random_tokens, require
from support.tiny import CHATML, sentencepiece_tokenizer, write_checkpoint

from fieldwise import Model, ModelError
from fieldwise.core.tree import WHOLE_VOCABULARY, Segment, token_count

HOSTILE = "a </think> b<|im_end|>\n<think><think>é😀 \0 <|im_start|>"


@pytest.fixture(autouse=True)
def _installed():
    require("llamacpp")


def test_the_tokenizer_equals_the_checkpoints(folder_of):
    ours, theirs = (open_runtime(name, folder_of("attention")).tokenizer for name in ("llamacpp", "torch"))
    assert ours.chat_template == CHATML
    assert ours.template_tokens == theirs.template_tokens
    assert ours.control_tokens == theirs.control_tokens
    assert ours.stop_tokens[0] == theirs.stop_tokens[0]
    assert ours.token_bytes() == theirs.token_bytes()
    for pieces in ([], [""], [1, "user\nThe par", "cel came", 2, "\n", 1], ['{"count": 20, "é": "😀"}'], [HOSTILE]):
        assert ours.encode(pieces) == theirs.encode(pieces)


def test_no_text_yields_a_control_token_or_loses_a_character(folder_of, tmp_path):
    pieces = sentencepiece_tokenizer()
    pieces.add_tokens(["<think>", "</think>"])
    for folder, lead in ((folder_of("attention"), ""), (write_checkpoint(tmp_path, tokenizer=pieces), " ")):
        tokenizer, chance = open_runtime("llamacpp", folder).tokenizer, random.Random(0)
        assert "</think>" in tokenizer.control_tokens
        written = tokenizer.token_bytes()
        parts = [*tokenizer.control_tokens, "<", ">", "think", " ", "\n", "the"]
        for text in [HOSTILE, "a" * 9000 + " " * 9000, *("".join(chance.choices(parts, k=8)) for _ in range(200))]:
            tokens = tokenizer.encode([text])
            assert not set(tokens) & set(tokenizer.control_tokens.values())
            assert b"".join(written[token] for token in tokens).decode() == lead + text


@pytest.mark.parametrize("shape", SHAPES)
def test_few_sequences_and_a_small_cache_only_cost_time(shape, folder_of, monkeypatch):
    """Paths are given up and computed again, and the cache fills and grows."""
    from fieldwise.runtimes.llamacpp import runtime as module

    for name, value in {"_SEQUENCES": 8, "_RECURRENT_SEQUENCES": 8, "_FIRST_CELLS": 512}.items():
        monkeypatch.setattr(module, name, value)
    runtime, chance = open_runtime("llamacpp", folder_of(shape)), random.Random(0)
    segments = [Segment(None, random_tokens(chance, 20), WHOLE_VOCABULARY) for _ in range(10)]
    for prefix in segments:
        runtime.extend([[prefix]])
    for _ in range(30):
        count = chance.randint(1, 6)
        for _ in range(count):
            parent = chance.choice(segments[-12:] if chance.random() < 0.7 else segments)
            segments.append(Segment(parent, random_tokens(chance, chance.choice([1, 2, 40])), WHOLE_VOCABULARY))
        runtime.extend([[segment] for segment in segments[-count:]])
    assert runtime._context.cells >= token_count(segments) > 1024
    assert_like_reference(folder_of(shape), segments[::3])


def test_a_prefix_whose_beginning_was_given_up_is_computed_again(folder_of):
    runtime = open_runtime("llamacpp", folder_of("attention"))
    prefix = Segment(None, random_tokens(random.Random(0), 600), WHOLE_VOCABULARY)
    for _ in runtime.extend_prefix(prefix):
        runtime._forget()
    assert_like_reference(folder_of("attention"), [prefix])


def test_more_reads_than_a_batch_holds(folder_of):
    runtime = open_runtime("llamacpp", folder_of("attention"))
    chain = [Segment(None, [3])]
    for token in random_tokens(random.Random(0), 600):
        chain.append(Segment(chain[-1], [token], WHOLE_VOCABULARY))
    runtime.extend([chain[:1]])
    runtime.extend([chain[1:]])
    assert_like_reference(folder_of("attention"), [chain[1], *chain[511:515], chain[-1]])


def test_a_file_is_known_by_its_content_and_loads_in_silence(folder_of, tmp_path, capfd):
    path = shutil.copy(model_path("llamacpp", folder_of("attention")), tmp_path / "sha256-blob")
    capfd.readouterr()
    assert Model(path, threads=1)._engine.info.runtime == "llamacpp"
    assert capfd.readouterr() == ("", "")


def test_a_file_is_found_in_a_downloaded_repository(folder_of, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--owner--tiny", "ab" * 20
    (repository / "snapshots" / commit / "f32").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    shutil.copy(model_path("llamacpp", folder_of("attention")), repository / "snapshots" / commit / "f32" / "tiny.gguf")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    info = Model("owner/tiny:f32/tiny.gguf", threads=1)._engine.info
    assert (info.runtime, info.revision) == ("llamacpp", commit)
    with pytest.raises(ModelError, match="owner/tiny"):
        Model("owner/tiny:other.gguf")


@pytest.mark.parametrize("kept", [0, 100, -1000])
def test_a_file_cut_short_is_an_error(kept, folder_of, tmp_path):
    path = tmp_path / "cut.gguf"
    path.write_bytes(model_path("llamacpp", folder_of("attention")).read_bytes()[:kept])
    with pytest.raises(ModelError, match=r"cannot load .*cut\.gguf"):
        Model(path)


def test_missing_files_are_named(tmp_path):
    with pytest.raises(ModelError, match=r"has no absent\.gguf"):
        Model(tmp_path / "absent.gguf")
    (first := tmp_path / "big-00001-of-00002.gguf").write_bytes(b"GGUF")
    with pytest.raises(ModelError, match=r"has no big-00002-of-00002\.gguf"):
        Model(first)


@pytest.mark.parametrize("shape", ["sliding", "hybrid"])
def test_a_cache_filled_by_a_path_computed_twice_starts_afresh(shape, folder_of, monkeypatch):
    monkeypatch.setattr("fieldwise.runtimes.llamacpp.runtime._FIRST_CELLS", 512)
    runtime = open_runtime("llamacpp", folder_of(shape))
    prefix = Segment(None, [3, 4])
    text = Segment(prefix, random_tokens(random.Random(0), 300))
    first, second = (Segment(text, [token], WHOLE_VOCABULARY) for token in (5, 6))
    runtime.extend([[prefix]])
    runtime.extend([[text, first]])
    runtime._give_up(next(sequence for sequence, tip in runtime._tips.items() if tip is text))
    runtime.extend([[second]])
    assert first not in runtime._tips.values()
    assert_like_reference(folder_of(shape), [first, second])


def test_a_tokenizer_that_would_abort_on_an_unknown_character_is_refused(tmp_path):
    folder = write_checkpoint(tmp_path, tokenizer=sentencepiece_tokenizer())
    definition = folder / "tokenizer.json"
    definition.write_text(definition.read_text(encoding="utf-8").replace("<0xF", "<0yF"), encoding="utf-8")
    with pytest.raises(ModelError, match="lacks tokens for single bytes"):
        open_runtime("llamacpp", folder)
