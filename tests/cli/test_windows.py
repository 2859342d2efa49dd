"""What shells do to arguments. On Windows, Typer would expand what looks like a variable or a wildcard."""

import os
import re
import types
from pathlib import Path

import typer.core


def test_a_text_stays_as_it_was_typed(command, monkeypatch):
    monkeypatch.setattr(typer.core, "os", types.SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setenv("PRICE", "a secret")
    text = "$PRICE"
    _, _, shown = command("predict", "schema.json", text, "--explain", "--embedder", "none", answers=["{"])
    assert (text in shown, "a secret" in shown) == (True, False)


def test_a_text_that_names_a_file_is_refused_since_the_name_would_be_classified(command):
    Path("ticket.txt").write_text("I was charged twice.")
    status, shown, said = command("predict", "schema.json", "ticket.txt", answers=["{"])
    assert (status, shown, "names a file" in said, "--file" in said) == (2, "", True, True)


def test_no_readme_redirects_standard_input_which_powershell_cannot():
    root = Path(__file__).parents[2]
    for page in (root / "README.md", root / "examples/README.md"):
        assert not re.findall(r"(?m)^fieldwise .* < .*", page.read_text("utf-8"))
