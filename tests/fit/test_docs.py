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
from types import SimpleNamespace

from support import tickets

from fieldwise import Extractor

DOCS = Path(__file__).parents[2] / "docs"
AS_JSON = {"Content-Type": "application/json"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_frame_and_async_examples():
    names = {"extractor": Extractor(tickets.schema("queue"), model=tickets.model(knows=["queue"]))}
    for block in blocks("reference/python.md", "python"):
        if "predict_frame" in block or "apredict" in block:
            exec(block, names)
    assert names["answered"]["queue"].to_dict() == {"a": "billing", "b": "shipping"}
    assert [result.value["queue"] for result in names["results"]] == ["billing", "shipping"]


SUBJECTS = {
    **{queue: [f"about my {word}" for word in words[:2]] for queue, words in tickets.TOPICS.items()},
    "account": ["close my membership and erase my personal data", "delete my profile, I am leaving you"],
}


def export(path, count, seed, *more, queues=tuple(tickets.TOPICS)):
    generator, texts = random.Random(seed), []
    for number in generator.sample(range(1000), count):
        subject = generator.choice(SUBJECTS[generator.choice(queues)])
        hurry, call = generator.choice(["help me right now", "no hurry at all"]), generator.choice(["", " phone me"])
        texts.append(f"{subject} {hurry}{call} ref {number}")
    path.write_text("Ticket ID;Message\n" + "".join(f"{n};{text}\n" for n, text in enumerate([*texts, *more])))


def check_rows(process, count):
    """Gives the fields that were asked for."""
    address, asked = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line))), set()

    def call(name, **body):
        sent = json.dumps({"person": "a", **body}).encode()
        return json.load(urllib.request.urlopen(urllib.request.Request(address + name, sent, AS_JSON)))

    for _ in range(count):
        text, controls = (row := call("row"))["text"], row["controls"]
        known = {
            "queue": next(queue for queue, subjects in SUBJECTS.items() if text.startswith(tuple(subjects))),
            "urgent": json.dumps("now" in text),
            "wants_a_call": json.dumps("phone" in text),
        }
        asked |= {control["name"] for control in controls if not control["is_hidden"]}
        call("answer", key=row["key"], version=row["version"], values=[known[control["name"]] for control in controls])
    return asked


def follow(page, folder, model):
    """Saves each schema and runs each command, in the page's order."""
    path, done = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]), []
    options = {"cwd": folder, "env": os.environ | {"MODEL": str(model), "PATH": path}, "text": True}
    for language, block in re.findall(r"```(sh|yaml)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL):
        if language == "yaml":
            (folder / "schema.yaml").write_text(block)
        elif not block.startswith("MODEL="):
            with subprocess.Popen(["sh", "-c", f"exec {block}"], stdout=-1, stderr=-1, **options) as process:
                try:
                    if asked := "fieldwise label" in block and check_rows(process, 130):
                        process.send_signal(signal.SIGINT)
                    out, err = process.communicate(timeout=400)
                finally:
                    process.kill()
            done.append(SimpleNamespace(status=process.returncode, out=out, err=err, asked=asked))
    return done


def test_the_walkthrough_and_the_month_after(tiny_folder, tmp_path):
    """The teacher has random weights, so all that the task knows comes from the page."""
    export(tmp_path / "export.csv", 220, 0)
    export(
        tmp_path / "new.csv", 10, 1, *(f"Wo bleibt {thing}?" for thing in ("mein Geld", "der Hund", "das Sofa", "Oma"))
    )
    _, label, fit, run, drift = done = follow("guide/labels.md", tmp_path, tiny_folder)
    assert [step.status for step in done] == [0, 0, 0, 3, 3], done
    assert "130 checked rows" in label.err
    assert json.loads(fit.out)["bound"]["threshold"] is not None
    assert "those records stay flagged" in run.err
    lines = (tmp_path / "answers.csv").read_text("utf-8-sig").splitlines()
    assert all("fallback" in line for line in lines[-4:])
    assert sum("fallback" in line for line in lines[1:-4]) < 5
    assert "Wo bleibt" in json.loads(drift.out)["groups"][0]["examples"][0]["text"]

    for name in ("export.csv", "labels.csv"):
        (tmp_path / name).unlink()
    export(tmp_path / "march.csv", 160, 2, queues=list(SUBJECTS))
    run, drift, _, refused, _, _, label, fit = done = follow("guide/a-month-later.md", tmp_path, tiny_folder)
    assert [step.status for step in done] == [3, 3, 0, 1, 0, 0, 0, 0], done
    assert "The error bound does not cover it" in run.err.splitlines()[-1]
    typical = [group["examples"][0]["text"] for group in json.loads(drift.out)["groups"]]
    assert any(text.startswith(tuple(SUBJECTS["account"])) for text in typical)
    assert "would lose its certificate" in refused.err
    assert label.asked == {"wants_a_call"}
    report = json.loads(fit.out)
    assert report["gate"] == ["/queue", "/urgent", "/wants_a_call"]
    assert (report["bound"]["max_error"], report["bound"]["tries"]) == (0.1, 2)
    assert report["fields"]["/queue"]["rows"] > report["fields"]["/wants_a_call"]["rows"]
