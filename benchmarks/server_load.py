"""Many clients send a mix of good and bad requests, and every answer is checked.

    python benchmarks/server_load.py [--model NAME] [--clients 32] [--requests 2000]

Each client has good requests of its own. They are first sent alone, and under load must get the same answers to
the last bit, which the ONNX runtime promises. No two clients' answers are alike, so one that went astray would show.
Exits with 1 if anything else than that answer, the expected 4xx or a 429 comes back, or if memory grows.
"""

import argparse
import json
import random
import socket
import statistics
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
        case(EXTRACT, {"text": "9 " * 9_000, "schema": SCHEMA}, 400),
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

    quarter = len(memory) // 4
    megabytes = [round(statistics.median(memory[n * quarter : (n + 1) * quarter]) / 1e6) for n in range(4)]
    return {
        "outcomes": dict(sorted(Counter(outcomes).items())),
        "faults": faults,
        "distinct_answers": [len({json.dumps(own[kind][1]) for own in good}) for kind in range(len(good[0]))],
        "resident_megabytes_by_quarter": megabytes,
    }


def main() -> None:
    import psutil
    from live_server import live_server

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--requests", type=int, default=2_000)
    parser.add_argument("--threads", help="for the server")
    options = parser.parse_args()
    # Fewer places than clients, so that some are turned away.
    arguments = ["--model", options.model, "--runtime", "onnx", "--max-queue", str(max(1, options.clients * 7 // 8))]
    with live_server(*arguments, *(["--threads", options.threads] if options.threads else [])) as (url, process):
        server = psutil.Process(process.pid)
        report = run_load(url, options.clients, options.requests, lambda: server.memory_info().rss)
    print(json.dumps(report, indent=2))
    _, second, _, last = report["resident_megabytes_by_quarter"]
    raise SystemExit(bool(report["faults"]) or last > second * (1 + MOST_GROWTH))


if __name__ == "__main__":
    main()
