"""On Windows, Typer would expand what looks like a variable or a wildcard in any argument."""

import os
import types

import typer.core


def test_a_text_stays_as_it_was_typed(command, monkeypatch):
    monkeypatch.setattr(typer.core, "os", types.SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setenv("PRICE", "a secret")
    text = "$PRICE"
    _, _, shown = command("predict", "schema.json", text, "--explain", "--embedder", "none", answers=["{"])
    assert (text in shown, "a secret" in shown) == (True, False)
