"""The docs' examples, run as they are written."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

from support import tickets

from fieldwise import Extractor

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_frame_and_async_examples():
    names = {"extractor": Extractor(tickets.schema("queue"), model=tickets.model(knows=["queue"]))}
    for block in blocks("reference/python.md", "python"):
        if "predict_frame" in block or "apredict" in block:
            exec(block, names)
    assert names["answered"]["queue"].to_dict() == {"a": "billing", "b": "shipping"}
    assert [result.value["queue"] for result in names["results"]] == ["billing", "shipping"]


def export(path, count, seed, *more):
    generator, texts = random.Random(seed), []
    for number in range(count):
        subject = generator.choice(generator.choice(list(tickets.TOPICS.values()))[:2])
        texts.append(f"about my {subject} {generator.choice(['help me right now', 'no hurry at all'])} ref {number}")
    path.write_text("Ticket ID;Message\n" + "".join(f"{n};{text}\n" for n, text in enumerate([*texts, *more])))


def check_rows(process, count):
    address = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
    for _ in range(count):
        row = json.load(urllib.request.urlopen(address + "row"))
        known = tickets.answer(row["text"])
        body = json.dumps({"id": row["id"], "values": [known["queue"], json.dumps(known["urgent"])]}).encode()
        urllib.request.urlopen(urllib.request.Request(address + "answer", body, {"Content-Type": "application/json"}))


def test_the_walkthrough(tiny_folder, tmp_path):
    """The teacher has random weights, so all that the task knows comes from the page."""
    (tmp_path / "schema.yaml").write_text(blocks("guide/labels.md", "yaml")[0])
    export(tmp_path / "export.csv", 220, 0)
    export(
        tmp_path / "new.csv", 10, 1, *(f"Wo bleibt {thing}?" for thing in ("mein Geld", "der Hund", "das Sofa", "Oma"))
    )
    setting, *commands = blocks("guide/labels.md", "sh")
    assert setting.startswith("MODEL=")
    path, said = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]), []
    options = {"cwd": tmp_path, "env": os.environ | {"MODEL": str(tiny_folder), "PATH": path}, "text": True}
    for command in commands:
        with subprocess.Popen(["sh", "-c", f"exec {command}"], stdout=-1, stderr=-1, **options) as process:
            try:
                if "fieldwise label" in command:
                    check_rows(process, 130)
                    process.send_signal(signal.SIGINT)
                said.append(process.communicate(timeout=400))
            finally:
                process.kill()
        assert process.returncode == (3 if "fieldwise drift" in command else 0), said[-1]
    assert "130 checked rows" in said[1][1]
    assert json.loads(said[2][0])["bound"]["threshold"] is not None
    assert "not those that the fallback accepts" in said[3][1]
    lines = (tmp_path / "answers.csv").read_text("utf-8-sig").splitlines()
    assert all("fallback" in line for line in lines[-4:])
    assert sum("fallback" in line for line in lines[1:-4]) < 5
    assert "Wo bleibt" in json.loads(said[4][0])["groups"][0]["examples"][0]["text"]
