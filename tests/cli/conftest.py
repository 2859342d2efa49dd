import io
import json
import sys
import warnings

import pytest
from support.stub import stub_model, wants

from fieldwise.cli.flags import Flags
from fieldwise.cli.main import main

SCHEMA = {
    "properties": {"queue": {"enum": ["billing", "[red]tech"]}, "town": {"type": "string", "x-span": True}},
    "required": ["queue", "town"],
}


class Stream(io.TextIOWrapper):
    def __init__(self, content=b"", *, terminal=False):
        super().__init__(io.BytesIO(content), encoding="utf-8")
        self.terminal = terminal

    def isatty(self):
        return self.terminal

    def written(self):
        self.flush()
        return self.buffer.getvalue().decode()


@pytest.fixture
def command(monkeypatch, tmp_path):
    """Gives the exit status, standard output and standard error. With `answers`, the model is a stub."""
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)  # `main` replaces it

    def run(*arguments, stdin=b"", terminal=False, answers=None):
        streams = {"stdin": Stream(stdin, terminal=terminal), "stdout": Stream(terminal=terminal), "stderr": Stream()}
        with monkeypatch.context() as patch:
            if answers is not None:
                patch.setattr(Flags, "open_model", lambda *_: stub_model(wants(*answers))._engine)
            for name, value in {"argv": ["fieldwise", *map(str, arguments)], **streams}.items():
                patch.setattr(sys, name, value)
            with pytest.raises(SystemExit) as stop:
                main()
        return stop.value.code, streams["stdout"].written(), streams["stderr"].written()

    return run
