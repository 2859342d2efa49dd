"""The mock server, with the limits that vLLM and OpenAI state; and mocks of Ollama's and llama-server's own routes."""

import json
import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.model_server import ModelServer

STRICT_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


class LimitedServer(ModelServer):
    """With `is_openai`, a strict schema must be in OpenAI's subset, and no other is enforced."""

    is_openai = False

    def complete(self, body):
        if len(body.get("stop", ())) > 4:
            return 400, {"error": {"message": "stop: List should have at most 4 items"}}
        shape = body.get("response_format", {}).get("json_schema")
        if self.is_openai and shape and not shape["strict"]:
            body = {key: value for key, value in body.items() if key != "response_format"}
        elif self.is_openai and shape and (problem := next(_beyond_strict_mode(shape["schema"]), None)):
            message = f"Invalid schema for response_format 'answer': {problem}"
            return 400, {"error": {"message": message, "param": "response_format", "code": None}}
        return super().complete(body)


def _beyond_strict_mode(schema, depth=0):
    values = schema.get("enum", ())
    if depth > 10 or len(values) > 1000:
        yield "it is too large"
    if schema.get("format", "date") not in STRICT_FORMATS:
        yield f"{schema['format']!r} is not a valid format"
    if any(isinstance(value, str) and {'"', "\n"} & set(value) for value in values):
        yield '" is not allowed in string literals for structured outputs (strict=true)'
    for member in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        yield from _beyond_strict_mode(member, depth + 1)
    for case in [*schema.get("anyOf", ()), *schema.get("$defs", {}).values()]:
        yield from _beyond_strict_mode(case, depth)


class Routes:
    """`answer(path, body)` gives the status and the JSON. `requests` has every path and body."""

    def __init__(self, answer, host="127.0.0.1"):
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            def log_message(self, *_):
                pass

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
                requests.append((self.path, body))
                status, content = answer(self.path.partition("?")[0], body)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(content).encode())

            do_GET = do_POST

        self._http = ThreadingHTTPServer((host, 0), Handler)
        self.port = self._http.server_port
        self.url = f"http://{host}:{self.port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


def ollama(generate, ending="<|im_start|>assistant\n"):
    """`generate(body)` answers /api/generate. `ending` is what the template puts after the messages."""

    def answer(path, body):
        if path == "/api/generate":
            return generate(body)
        if path == "/api/chat":
            rendered = "".join(message["content"] for message in body["messages"]) + ending
            return 200, {"_debug_info": {"rendered_template": rendered}}
        known = {"/api/version": {"version": "0.30.0"}, "/api/tags": {"models": [{"name": "a:latest", "digest": "1"}]}}
        return (200, known[path]) if path in known else (404, {})

    return Routes(answer)


def speculating_llama_server(written):
    """It writes these (text, probability) tokens, and drafts all but a reply's first. None is part of a character."""

    def answer(path, body):
        if path == "/v1/models":
            return 200, {"data": [{"id": "a", "owned_by": "llamacpp"}]}
        if path == "/props":
            return 200, {"model_path": "a.gguf", "default_generation_settings": {"n_ctx": 4096}}
        if path == "/apply-template":
            return 200, {"prompt": "".join(message["content"] for message in body["messages"])}
        given = body["prompt"][1:] if isinstance(body["prompt"], list) else []
        assert given == list(range(len(given)))
        ids, steps = list(range(len(given), len(written)))[: body["n_predict"]], []
        for token in (token for token in ids if written[token]):
            entry = {"id": token, "token": written[token][0], "logprob": math.log(written[token][1])}
            is_drafted = token != ids[0]
            steps.append(entry | ({"logprob": 0.0, "top_logprobs": []} if is_drafted else {"top_logprobs": [entry]}))
        counts = {"tokens_evaluated": 1, "tokens_predicted": len(ids), "timings": {}, "id_slot": 0}
        ending = {"content": "".join(step["token"] for step in steps), "stop": True, "stop_type": "eos"}
        return 200, {
            "completion_probabilities": steps,
            "tokens": ids if body["return_tokens"] else [],
        } | counts | ending

    return Routes(answer)
