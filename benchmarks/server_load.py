"""The server under load, in three parts. It exits with 1 if any fails.

    python benchmarks/server_load.py [mixed] [stall] [schemas] [--model NAME]

mixed: Many clients send good and bad requests. Each has good ones of its own, which are first sent alone, and under
load must get the same answers to the last bit, as the ONNX runtime promises. No two clients' answers are alike, so one
that went astray would show. Fails on anything but that answer, the expected 4xx or a 429, or if memory grows.

stall: One client sends a small warm request again and again while another sends a new schema of 4,000 tokens. Fails
if a small request is kept waiting for more than one of the other's passes.

schemas: Every request has a schema of its own. Fails if memory does not level off.
"""

import argparse
import json
import random
import socket
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any, NamedTuple

import httpx
import zstandard

EXTRACT, SYSTEM_ONE, CHAT = "/v1/extract", "/v1/systemone", "/v1/chat/completions"
JSON = {"content-type": "application/json"}
SCHEMA = {
    "type": "object",
    "properties": {"queue": {"enum": ["billing", "delivery"]}, "urgent": {"type": "boolean"}},
    "required": ["queue", "urgent"],
}
MOST_GROWTH = 0.10  # of the median resident memory, from the second quarter of the run to the last
MOST_PASSES_WAITED = 1.1  # the tenth is for HTTP, since the next pass goes on while the answer travels


class Case(NamedTuple):
    path: str
    body: bytes
    status: int = 200
    headers: dict[str, str] = JSON


def case(path: str, body: Any, status: int = 200) -> Case:
    return Case(path, json.dumps(body).encode(), status)


def packed(plain: Case) -> Case:
    return plain._replace(body=zstandard.compress(plain.body), headers=JSON | {"content-encoding": "zstd"})


def good_cases(client: int) -> list[Case]:
    text = f"Parcel {client} is late."
    own = {"properties": {"parcel": {"const": client}, "late": {"type": "boolean"}}, "required": ["parcel", "late"]}
    chat = {"model": "local", "messages": [{"role": "user", "content": text}]}
    questions = {f"late {client}": {"type": "noul", "instructions": "Is it late?"}}
    return [
        case(EXTRACT, {"text": text, "schema": SCHEMA}),
        case(EXTRACT, {"texts": [f"Refund {client}.", " ", f"Bill {client}!"], "schema": SCHEMA}),
        packed(case(SYSTEM_ONE, {"model": "jev-latest", "state": text, "questions": questions})),
        case(CHAT, chat | {"response_format": {"type": "json_schema", "json_schema": {"schema": own}}, "stream": True}),
    ]


def bad_cases() -> list[Case]:
    chat = {"model": "local", "messages": [{"role": "user", "content": "Hello"}]}
    question = {"model": "jev-latest", "questions": {"q": {"type": "noul", "instructions": "Is it?"}}}
    schemas = [{"type": "string", "pattern": "(ab"}, {"enum": []}, {"$ref": "#/$defs/gone"}, "", "ticket.py:Ticket"]
    return [
        *(case(EXTRACT, {"text": "Hello", "schema": schema}, 422) for schema in schemas),
        case(EXTRACT, {"text": "", "schema": SCHEMA}, 422),
        case(EXTRACT, {"text": "\ud800", "schema": SCHEMA}, 422),
        case(EXTRACT, {"text": "Hello", "task": "missing"}, 404),
        packed(case(EXTRACT, {"text": "9 " * 2_000_001, "schema": SCHEMA}, 400)),
        case(SYSTEM_ONE, question | {"state": "word " * 100_000}, 400),
        case(SYSTEM_ONE, question | {"state": [float("nan")]}, 422),
        case(SYSTEM_ONE, question | {"state": "Hello", "questions": {"q": {"type": "box"}}}, 422),
        case(CHAT, chat | {"n": 3}, 400),
        case(CHAT, chat | {"tool_choice": "required"}, 400),
        Case(SYSTEM_ONE, b'{"state": ', 422),
        Case(SYSTEM_ONE, b"[" * 100_000, 422),
        Case(SYSTEM_ONE, b"not zstd", 400, JSON | {"content-encoding": "zstd"}),
        Case(SYSTEM_ONE, b"{}", 415, {"content-type": "text/plain"}),
        packed(Case(SYSTEM_ONE, b" " * (9 << 20), 413)),
    ]


def essence(response: httpx.Response) -> Any:
    """The answer without what differs from call to call: ids, times and token counts."""

    def kept(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: kept(item) for key, item in value.items() if key not in ("id", "created", "usage")}
        return [kept(item) for item in value] if isinstance(value, list) else value

    if response.headers["content-type"].startswith("text/event-stream"):
        return [kept(json.loads(line[6:])) for line in response.text.splitlines() if line.startswith("data: {")]
    return kept(response.json())


def send_and_leave(url: str, sent: Case) -> None:
    address = httpx.URL(url)
    headers = {"host": address.host, "content-length": len(sent.body), **sent.headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection((address.host, address.port)) as connection:
        connection.sendall(f"POST {sent.path} HTTP/1.1\r\n{head}\r\n".encode() + sent.body)
        time.sleep(0.05)


def by_quarter(memory: list[int]) -> list[int]:
    quarter = len(memory) // 4
    return [round(statistics.median(memory[n * quarter : (n + 1) * quarter]) / 1e6) for n in range(4)]


def run_load(url: str, clients: int, requests: int, resident_bytes: Callable[[], int]) -> dict[str, Any]:
    bad, numbers = bad_cases(), count()
    outcomes: list[str] = []
    faults: list[str] = []
    memory: list[int] = []

    with httpx.Client(base_url=url, timeout=600, trust_env=False, limits=httpx.Limits()) as http:

        def send(sent: Case) -> httpx.Response:
            return http.post(sent.path, content=sent.body, headers=sent.headers)

        good = [[(sent, essence(send(sent).raise_for_status())) for sent in good_cases(n)] for n in range(clients)]

        def client(number: int) -> None:
            chance = random.Random(number)
            while next(numbers) < requests:
                memory.append(resident_bytes())
                sent, expected = chance.choice(good[number]) if chance.random() < 0.6 else (chance.choice(bad), None)
                if expected is not None and chance.random() < 0.05:
                    send_and_leave(url, sent)
                    outcomes.append("left early")
                    continue
                response = send(sent)
                outcomes.append(str(response.status_code))
                if response.status_code == 429:
                    time.sleep(int(response.headers["retry-after"]))
                elif response.status_code != sent.status or (expected is not None and essence(response) != expected):
                    faults.append(f"{sent.path} {sent.body[:80]!r}: {response.status_code} {response.text[:200]}")

        with ThreadPoolExecutor(clients) as threads:
            list(threads.map(client, range(clients)))

    return {
        "outcomes": dict(sorted(Counter(outcomes).items())),
        "faults": faults,
        "distinct_answers": [len({json.dumps(own[kind][1]) for own in good}) for kind in range(len(good[0]))],
        "resident_megabytes_by_quarter": by_quarter(memory),
    }


def extract(http: httpx.Client, schema: Any) -> dict[str, Any]:
    """The usage of one request."""
    return http.post(EXTRACT, json={"text": "My parcel is late.", "schema": schema}).raise_for_status().json()["usage"]


def run_stall(url: str, engine: Any, tokens: int) -> dict[str, Any]:
    """The server runs in this process, so that its passes can be seen. A pass counts by the share of it waited for."""
    extend, passes = engine.scheduler._extend, []

    def recorded(riders: dict[Any, Any]) -> None:
        began = time.perf_counter()
        extend(riders)
        if riders and all(len(job.prefix.tokens) > tokens for job in riders):
            passes.append((began, time.perf_counter()))

    rules, numbers = "", count()
    while len(engine.chat.tokenizer.encode([rules])) < tokens:
        rules += f"Rule {next(numbers)}: a parcel that is late or lost belongs to delivery. "
    engine.scheduler._extend = recorded
    with httpx.Client(base_url=url, timeout=600, trust_env=False) as http, ThreadPoolExecutor(1) as thread:

        def small() -> tuple[float, float]:
            began = time.perf_counter()
            extract(http, SCHEMA)
            return began, time.perf_counter()

        alone = [small() for _ in range(6)][1:]
        new, beside = thread.submit(extract, http, SCHEMA | {"description": rules}), []
        while not new.done():
            beside.append(small())
    waited = [sum(max(min(end, b) - max(began, a), 0) / (b - a) for a, b in passes) for began, end in beside]
    return {
        "new_schema": {"tokens": new.result()["input_tokens"], "passes": len(passes)},
        "all_its_passes_seconds": round(sum(b - a for a, b in passes), 2),
        "longest_pass_seconds": round(max(b - a for a, b in passes), 2),
        "small_alone_seconds": round(statistics.median(end - began for began, end in alone), 2),
        "small_beside_longest_seconds": round(max(end - began for began, end in beside), 2),
        "small_requests": len(beside),
        "most_passes_waited": round(max(waited), 2),
    }


def run_schemas(url: str, schemas: int, resident_bytes: Callable[[], int]) -> dict[str, Any]:
    memory, computed = [resident_bytes()], 0
    with httpx.Client(base_url=url, timeout=600, trust_env=False) as http:
        for number in range(schemas):
            usage = extract(http, SCHEMA | {"description": f"A ticket for shop {number}."})
            computed += not usage["cached_tokens"]
            memory.append(resident_bytes())
    return {
        "prompts_computed": computed,
        "resident_megabytes": {"first": round(memory[0] / 1e6), "most": round(max(memory) / 1e6)},
        "resident_megabytes_by_quarter": by_quarter(memory),
    }


def stall(options: argparse.Namespace) -> dict[str, Any]:
    from fieldwise.backends.models import ModelOptions, open_engine
    from fieldwise.serve.running import address_of, bind, http_server
    from fieldwise.serve.service import Service

    engine = open_engine(ModelOptions(options.model, "onnx", threads=options.threads))
    server = http_server(Service(engine=engine))
    with bind("127.0.0.1", 0) as listener:
        listener.listen()
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            report = run_stall(address_of(listener), engine, 4_000)
        finally:
            server.should_exit = True
            thread.join()
    return report | {"passed": report["most_passes_waited"] <= MOST_PASSES_WAITED}


def watching_memory(options: argparse.Namespace, flags: list[str], run: Callable[..., Any], *sizes: int) -> Any:
    import psutil
    from live_server import live_server

    flags += ["--model", options.model, "--runtime", "onnx", "--embedder", "none"]
    with live_server(*flags, *(["--threads", str(options.threads)] if options.threads else [])) as (url, process):
        server = psutil.Process(process.pid)
        report = run(url, *sizes, lambda: server.memory_info().rss)
    _, second, _, last = report["resident_megabytes_by_quarter"]
    return report | {"passed": not report.get("faults") and last <= second * (1 + MOST_GROWTH)}


def mixed(options: argparse.Namespace) -> dict[str, Any]:
    places = max(1, options.clients * 7 // 8)  # fewer than clients, so that some are turned away
    return watching_memory(options, ["--max-queue", str(places)], run_load, options.clients, options.requests)


def schemas(options: argparse.Namespace) -> dict[str, Any]:
    return watching_memory(options, ["--cache-bytes", options.cache_bytes], run_schemas, options.schemas)


def main() -> None:
    parts = {part.__name__: part for part in (mixed, stall, schemas)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="all, if none is named")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--requests", type=int, default=2_000)
    parser.add_argument("--schemas", type=int, default=500)
    parser.add_argument("--cache-bytes", default="200MB", help="for the server, in the part schemas")
    parser.add_argument("--threads", type=int, help="for the server")
    options = parser.parse_args()
    if not set(options.parts) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    reports = {name: parts[name](options) for name in options.parts or parts}
    print(json.dumps(reports, indent=2))
    raise SystemExit(not all(report["passed"] for report in reports.values()))


if __name__ == "__main__":
    main()
