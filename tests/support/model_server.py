"""A stub model behind chat completions, in the shapes of vLLM's source or of a plain OpenAI-compatible server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from openai.types.chat import ChatCompletion

from fieldwise.engine.grammar import Constraint, from_regex, from_schema
from support.stub import stub_model

OPENAI_KEYS = {
    "model",
    "messages",
    "max_tokens",
    "max_completion_tokens",
    "temperature",
    "top_p",
    "seed",
    "stop",
    "logprobs",
    "top_logprobs",
}
OPENAI_KEYS |= {"response_format", "stream", "stream_options"}
VLLM_KEYS = {"continue_final_message", "add_generation_prompt", "chat_template_kwargs", "repetition_penalty"}
VLLM_KEYS |= {"structured_outputs"}


class ModelServer:
    """`faults` are for the next completions: (status, headers[, error]), "drop", "hang", or None for no fault.

    `local` is a `Model` with the same preferences. The other attributes make the server misbehave.
    """

    def __init__(self, logits, kind="vllm", *, key=None, context=8192):
        self.local, self.kind, self.key, self.context = stub_model(logits), kind, key, context
        self.faults, self.bodies, self.names = [], [], ["stub"]
        self.has_logprobs = self.keeps_to_schemas = True
        self.cuts_prompts, self.most_shown = False, 20
        self._logits, self._lock, self._stopped = logits, threading.Lock(), threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"owner": self}))
        self._http.socket.listen(128)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._stopped.set()
        self._http.shutdown()
        self._http.server_close()

    def cards(self):
        own = {"owned_by": "vllm", "max_model_len": self.context} if self.kind == "vllm" else {"owned_by": "someone"}
        return {"object": "list", "data": [{"id": name, "object": "model", **own} for name in self.names]}

    def complete(self, body):
        """The status and the answer."""
        allowed = OPENAI_KEYS | (VLLM_KEYS if self.kind == "vllm" else set())
        is_continued = body.get("continue_final_message", False)
        if set(body) - allowed or body.get("top_logprobs", 0) > 20 or body["model"] not in self.names:
            return 400, {"error": {"message": "not a request of this kind of server"}}
        if is_continued and body.get("add_generation_prompt", True):
            return 400, {"error": {"message": "both continue_final_message and add_generation_prompt are set"}}
        turns = "".join(f"<|im_start|>{m['role']}\n{m['content'].strip()}<|im_end|>\n" for m in body["messages"])
        prompt = turns.removesuffix("<|im_end|>\n") if is_continued else turns + "<|im_start|>assistant\n"
        read = self.local._engine.count_tokens(prompt)
        if read > self.context and not self.cuts_prompts:
            return 400, {"error": {"message": f"This model's maximum context length is {self.context} tokens."}}
        with self._lock:
            text, steps, finish = self._write(prompt.encode(), body)
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
        choice["logprobs"] = {"content": steps} if body.get("logprobs") and self.has_logprobs else None
        usage = {"prompt_tokens": min(read, self.context), "completion_tokens": len(steps), "total_tokens": 0}
        answer = {"id": "1", "object": "chat.completion", "created": 0, "model": body["model"], "usage": usage}
        return 200, ChatCompletion.model_validate(answer | {"choices": [choice]}).model_dump()

    def _write(self, prompt, body):
        engine, written, steps = self.local._engine, b"", []
        shape = self.keeps_to_schemas and body.get("response_format")
        constraint = shape and Constraint(engine.vocabulary, from_schema(shape["json_schema"]["schema"]))
        if "structured_outputs" in body:
            constraint = Constraint(engine.vocabulary, from_regex(body["structured_outputs"]["regex"]))

        def entry(token):  # as in vLLM, part of a character is lost
            text = engine.runtime.pieces[token].decode(errors="replace")
            return {"token": text, "bytes": list(text.encode()), "logprob": float(logprobs[token])}

        while len(steps) < body.get("max_tokens", body.get("max_completion_tokens")):
            logits = np.asarray(self._logits(engine.runtime, prompt + written), np.float64)
            logprobs = logits - np.logaddexp.reduce(logits)
            token = int(np.where(constraint.allowed() if constraint else True, logprobs, -np.inf).argmax())
            top = np.argsort(-logprobs, kind="stable")[: min(body.get("top_logprobs", 0), self.most_shown)]
            steps.append(entry(token) | {"top_logprobs": [*map(entry, top)]})
            written += engine.runtime.pieces[token]
            if stop := next((own for own in body.get("stop", ()) if own.encode() in written), None):
                return written.decode(errors="replace").partition(stop)[0], steps, "stop"
            if constraint:
                constraint.consume([token])
            if token in engine.runtime.tokenizer.stop_tokens or (constraint and constraint.has_ended):
                return written.decode(errors="replace"), steps, "stop"
        return written.decode(errors="replace"), steps, "length"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        if self._is_let_in():
            self._send(*((200, self.owner.cards()) if self.path == "/v1/models" else (404, {"detail": "Not Found"})))

    def do_POST(self):
        owner, body = self.owner, json.loads(self.rfile.read(int(self.headers["content-length"])))
        if not self._is_let_in():
            return
        with owner._lock:
            owner.bodies.append(body)
            fault = owner.faults.pop(0) if owner.faults else None
        if fault == "hang":
            owner._stopped.wait(60)
        elif isinstance(fault, tuple):
            self._send(fault[0], {"error": fault[2] if fault[2:] else {"message": "not now"}}, fault[1])
        elif fault is None:
            status, answer = owner.complete(body)
            self._send(status, self._events(answer) if body.get("stream") and status == 200 else answer)

    def _is_let_in(self):
        given = self.headers.get("authorization", "")
        if is_wrong := self.owner.key and given != f"Bearer {self.owner.key}":
            self._send(401, {"error": {"message": f"Incorrect API key provided: {given}"}})
        return not is_wrong

    def _events(self, answer):
        (choice,) = answer["choices"]
        chunks = [{"choices": [{"delta": {"content": character}}]} for character in choice["message"]["content"]]
        chunks += [{"choices": [{"delta": {}, "finish_reason": choice["finish_reason"]}]}]
        chunks += [{"choices": [], "usage": answer["usage"]}]
        return "".join(f"data: {json.dumps(own, ensure_ascii=False)}\n\n" for own in chunks) + "data: [DONE]\n\n"

    def _send(self, status, answer, headers=None):
        content = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)
