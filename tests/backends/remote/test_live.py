"""llama-server and Ollama themselves, on SmolLM2-135M, against the same file in this process. See CONTRIBUTING.md."""

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx
import jsonschema
import pytest
from support import SMALL_MODEL
from support.gguf_writer import write_gguf
from support.reading import read

from fieldwise import Extractor, Model, ModelError, TextTooLongError
from fieldwise.backends.remote.connection import Connection
from fieldwise.backends.remote.engine import RemoteEngine
from fieldwise.backends.remote.openai import OpenAiServer
from fieldwise.backends.remote.server import Ask
from fieldwise.runtimes.checkpoint import find_checkpoint

FOLDER = os.environ.get("FIELDWISE_TEST_SERVERS")
pytestmark = pytest.mark.skipif(not FOLDER, reason="FIELDWISE_TEST_SERVERS is not set")

KEY, CONTEXT = "made-up-key", 1024
TEXT = "Order ORD-104 was charged twice, 25 dollars each time, on 2025-03-04. Please fix my pay!"


def closed(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


CHOICES = closed(
    queue={"enum": ["pay", "payroll", "tech", "日本語"]}, urgent={"type": "boolean"}, stars={"enum": [1, 2, 10]}
)


class Running:
    def __init__(self, folder, arguments, variables, key=None):
        """`{port}` in an argument or a variable stands for a free one."""
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        self.url, self.key, self._log = f"http://127.0.0.1:{port}", key, folder / "server.log"
        self.arguments = [str(own).replace("{port}", str(port)) for own in arguments]
        own = {"HOME": folder, "MKL_NUM_THREADS": 1, "OMP_NUM_THREADS": 1, **variables}
        self.variables = os.environ | {name: str(value).replace("{port}", str(port)) for name, value in own.items()}

    def __enter__(self):
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(self.arguments, env=self.variables, stdout=log, stderr=log)
        for _ in range(1200):
            assert self._process.poll() is None, self._log.read_text(errors="replace")[-2000:]
            with suppress(httpx.TransportError):
                if httpx.get(f"{self.url}/v1/models", trust_env=False).status_code != 503:
                    return self
            time.sleep(0.1)
        self.__exit__()
        raise TimeoutError("the server did not start")

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait(60)

    def model(self):
        return Model(base_url=self.url, api_key=self.key)


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    checkpoint = find_checkpoint(SMALL_MODEL)
    checkpoint.weight_files()
    yield (path := write_gguf(checkpoint.folder, tmp_path_factory.mktemp("gguf") / "small.gguf"))
    path.unlink()


@pytest.fixture(scope="module")
def expected(gguf):
    pytest.importorskip("llama_cpp")
    return Extractor(CHOICES, model=Model(gguf, threads=1), embedder=None).predict(TEXT)


@pytest.fixture(scope="module", params=["llama-server", "ollama"])
def server(request, gguf, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "llama-server":
        line = [Path(FOLDER, "llama.cpp/bin/llama-server"), "--model", gguf, "--host", "127.0.0.1", "--port", "{port}"]
        line += ["--threads", 1, "--ctx-size", CONTEXT, "--offline", "--no-webui", "--api-key", KEY]
        line += ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]  # see CONTRIBUTING.md
        with Running(folder, line, {}, KEY) as running:
            yield running
        return
    program = Path(FOLDER, "ollama/bin/ollama")
    variables = {"OLLAMA_HOST": "127.0.0.1:{port}", "OLLAMA_MODELS": folder / "models", "OLLAMA_NO_CLOUD": 1}
    with Running(folder, [program, "serve"], variables | {"OLLAMA_CONTEXT_LENGTH": CONTEXT}) as running:
        (folder / "Modelfile").write_text(f"FROM {gguf}\nPARAMETER num_thread 1\n")
        create = [program, "create", "small", "-f", folder / "Modelfile"]
        subprocess.run(create, env=running.variables, check=True, capture_output=True)
        yield running


def test_speculative_decoding_changes_no_probability(gguf, tmp_path):
    line = [Path(FOLDER, "llama.cpp/bin/llama-server"), "--model", gguf, "--host", "127.0.0.1", "--port", "{port}"]
    line += ["--threads", 1, "--ctx-size", CONTEXT, "--offline", "--no-webui", "--flash-attn", "off"]
    drafting = ["--model-draft", gguf, "--spec-type", "draft-simple", "--spec-draft-p-min", 0]
    ask, steps = Ask([{"role": "user", "content": TEXT}], '{"summary": "', max_tokens=8, top=5), []
    for more in ([], drafting):
        with Running(tmp_path, [*line, *more], {}) as running:
            transport = running.model()._engine.server
            sent = transport.reply(ask, transport.connection.json(*transport.request(ask, stream=False)))
            assert any(step.is_placeholder for step in sent.steps) == bool(more)
            steps.append({step.taken.id: step.taken.logprob for step in transport.complete(ask).steps})
    assert steps[1] == pytest.approx(steps[0], abs=0.05)


def test_options_agree_with_the_same_file_in_this_process(server, expected):
    model = server.model()
    found = Extractor(CHOICES, model=model, embedder=None).predict(TEXT)
    assert found.value == expected.value
    for pointer, field in found.fields.items():
        known = {option.value: option.probability for option in expected.fields[pointer].options}
        # Ollama tells no tokens, so there a comma ends the option 1 as well as the brace that a local model reads.
        gap = 0.05 + (field.other_probability or 0.0) if "ollama" in repr(model) else 0.02
        assert "ollama" in repr(model) or len(field.options) == len(known)
        for option in field.options:
            assert option.probability == pytest.approx(known[option.value], abs=gap)


@pytest.mark.parametrize("route", ["its own", "chat completions"])
def test_open_fields_are_valid(server, route):
    schema = closed(
        order={"type": "string", "x-span": True, "pattern": r"^ORD-\d+$"},
        day={"type": "string", "format": "date"},
        amounts={"type": "array", "items": {"type": "integer"}, "minItems": 1, "maxItems": 2},
        late={"type": "boolean"},
    )
    model = server.model()
    if route == "chat completions":
        model._engine = RemoteEngine(OpenAiServer(Connection(server.url, server.key), {"id": model._engine.info.model}))
    result = Extractor(schema, model=model, embedder=None, effort="fast").predict(TEXT)
    jsonschema.validate(result.value, schema, format_checker=jsonschema.FormatChecker())
    assert (result.value["order"], result.fields["/order"].span) == ("ORD-104", (6, 13))
    assert all(0 < field.probability <= 1 for field in result.fields.values())


def test_tokens_are_shown_even_where_the_likeliest_ends_the_turn_or_is_half_a_character(server):
    transport = server.model()._engine.server
    for answer in ("Hello! How can I help you today?", "日本語日本語日本語日本"):
        ask = Ask([{"role": "user", "content": "Hello"}], answer, top=20)
        assert len(transport.next_tokens(ask).steps[-1].top) == 20


def test_a_text_beyond_the_context_is_refused_and_not_cut(server):
    model = server.model()
    assert model._engine.info.context_length == CONTEXT
    refused = read(Extractor(closed(late={"type": "boolean"}), model=model), "late " * 2 * CONTEXT)
    assert isinstance(refused, TextTooLongError)
    assert ("OLLAMA_CONTEXT_LENGTH" if "ollama" in repr(model) else "--ctx-size") in str(refused)


def test_generation(server):
    model = server.model()
    assert json.loads("".join(model.stream("Is it?", schema={"enum": ["yes", "no"]}))) in ("yes", "no")
    first, again = (model.generate("Tell a story.", temperature=1, seed=3, max_tokens=4) for _ in range(2))
    assert (first.text, first.finish_reason, first.usage.output_tokens) == (again.text, "length", 4)


def test_a_wrong_key_or_name(server):
    with pytest.raises(ModelError, match="401" if server.key else "has no model large:latest; name one of small"):
        Model("large", base_url=server.url, api_key="wrong")


def test_a_restart_is_waited_out(server):
    extractor = Extractor(closed(late={"type": "boolean"}), model=server.model())
    before = extractor.predict(TEXT)
    server.__exit__()
    (starting := threading.Timer(0.3, server.__enter__)).start()
    try:
        assert extractor.predict(TEXT).confidence == pytest.approx(before.confidence, abs=0.02)
    finally:
        starting.join()
