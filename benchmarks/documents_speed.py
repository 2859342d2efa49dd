"""Times the reading of plain PDFs: python benchmarks/documents_speed.py [--against CHECKOUT]

Time is the processor's, with that of the process that PDFium runs in, so a busy machine changes it little.
Each figure is the least of its rounds. "first" is a fresh process's first PDF, with the imports.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

WORDS = ["the", "tenant", "shall", "pay", "rent", "within", "thirty", "days", "of", "each", "invoice", "and", "notice"]
PAGES = (5, 50)


def write(path, pages, *, has_table):
    from reportlab.pdfgen.canvas import Canvas

    rng, canvas = random.Random(0), Canvas(str(path))
    for _ in range(pages):
        for y in range(780, 60, -16):
            if not has_table or y > 560:
                canvas.drawString(50, y, " ".join(rng.choices(WORDS, k=14)))
                continue
            row = [" ".join(rng.choices(WORDS, k=3)), *(f"{rng.uniform(1, 999):.2f}" for _ in range(3))]
            for x, cell in zip((50, 280, 380, 480), ["Item", "Net", "Tax", "Gross"] if y == 556 else row, strict=True):
                canvas.drawString(x, y, cell)
        canvas.showPage()
    canvas.save()


def spent():
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def measure(paths):
    """A child's clock ticks in hundredths of a second, so a short file is read until it makes as many pages."""
    start = spent()
    from fieldwise import read_document

    read_document(paths[0])
    times = {"first": spent() - start}
    for path in paths:
        start, repeats = spent(), max(PAGES) // int(path.stem.split()[-1])
        for _ in range(repeats):
            read_document(path)
        times[path.stem] = (spent() - start) / repeats
    print(json.dumps(times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another version's clone, which takes turns with this one")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", type=Path, nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure)
    rounds = {clone: [] for clone in filter(None, [Path(__file__).parents[1], options.against])}
    with tempfile.TemporaryDirectory() as folder:
        files = {Path(folder, f"{kind} {pages}.pdf"): (pages, kind) for kind in ("prose", "tables") for pages in PAGES}
        for path, (pages, kind) in files.items():
            write(path, pages, has_table=kind == "tables")
        for clone in [*rounds] * options.rounds:
            environment = os.environ | {"PYTHONPATH": str(clone / "src")}
            output = subprocess.check_output([sys.executable, __file__, "--measure", *files], env=environment)
            rounds[clone].append(json.loads(output))
    for name in next(iter(rounds.values()))[0]:
        ours, *theirs = (min(times[name] for times in runs) for runs in rounds.values())
        print(f"{name:10} {ours:6.3f} s", *(f"against {other:6.3f} s, {ours / other:.2f} times" for other in theirs))


if __name__ == "__main__":
    main()
