"""`fieldwise bench`."""

import json
import sys
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, Any

import typer

from fieldwise.cli import common
from fieldwise.cli.flags import MODEL, Flags, takes


@takes("effort", *MODEL, "embedder")
@common.explaining_runtime()
def bench(
    flags: Flags,
    schema: Annotated[
        str | None,
        typer.Argument(metavar="[SCHEMA]", help="As for predict. Four bundled examples are timed if it is left out."),
    ] = None,
    text: Annotated[str | None, typer.Argument(help="The text for SCHEMA; standard input if left out.")] = None,
    runs: Annotated[int, typer.Option("--runs", min=1, help="Warm calls on each side, after the first call.")] = 3,
    check: Annotated[
        bool, typer.Option("--check", help="Instead of timing, compare a GPU's probabilities with the CPU's.")
    ] = False,
    as_json: common.JsonOption = False,
) -> None:
    """Time parallel reading against token-by-token generation, on this machine."""
    from fieldwise.api.race import BASELINE, Race
    from fieldwise.core.examples import BOUNDED_EXAMPLES, examples_folder, load_example
    from fieldwise.core.progress import progress

    # Each case is a name, a schema, the first call's text and the texts of the warm calls.
    if schema is None:
        examples = map(load_example, BOUNDED_EXAMPLES)
        cases = [(e.name, str(examples_folder() / e.name / "schema.json"), e.text, e.texts) for e in examples]
    else:
        text = common.text_for(schema, text)
        cases = [(Path(schema).name, schema, text, (text,))]
    if check:
        from fieldwise.cli import bench_check

        found = bench_check.check(flags, [(name, place, [first_text]) for name, place, first_text, _ in cases])
        print(
            json.dumps(found, ensure_ascii=False) if as_json or not sys.stdout.isatty() else bench_check.summary(found)
        )
        raise typer.Exit(0 if found["agrees"] else 1)
    loaded, rows = None, []
    for name, place, first_text, texts in cases:
        pipeline = flags.attach(flags.read_task(place), loaded)
        loaded = pipeline.engine()
        with progress(name, 2 * (1 + runs)) as advance:
            measured = Race(pipeline).measure(first_text, list(islice(cycle(texts), runs)), lambda: advance(1))
        rows.append({"name": name, "effort": pipeline.task.effort, **measured})
    info = pipeline.engine().info
    report = {"model": info.model, "runtime": info.runtime, "runs": runs, "baseline": BASELINE, "schemas": rows}
    if as_json or not sys.stdout.isatty():
        print(json.dumps(report, ensure_ascii=False))
    else:
        print_report(report)


def print_report(report: dict[str, Any]) -> None:
    from rich.console import Console

    from fieldwise.cli.tables import plain_table, printable

    table = plain_table("", collapse_padding=True)
    for title in ("first\ncall", "warm", "tokens\nread", "tokens\nwritten", "passes", "speed-up", "agree"):
        table.add_column(title, justify="right", no_wrap=True)
    for row in report["schemas"]:
        verdict = f"[bold]{row['speedup']:.1f}x", "{agreed}/{compared}".format(**row["agreement"])
        table.add_row(printable(row["name"]), style="bold")
        table.add_row(f"  parallel, {row['effort']}", *_cells(row["parallel"]), *verdict)
        table.add_row("  token by token", *_cells(row["token_by_token"]))
    console = Console(highlight=False)
    console.print(printable(f"{report['model']} on {report['runtime']}"), table, "")
    console.print(
        f"Warm figures are medians of {report['runs']}; tokens read leaves out the cached prompt. {report['baseline']}",
        style="dim",
    )
    for row in report["schemas"]:
        if row["parallel"]["cut_short"] or row["token_by_token"]["cut_short"]:
            console.print(printable(f"{row['name']}: an answer ran out of tokens and was closed early"), style="yellow")


def _cells(side: dict[str, Any]) -> list[str]:
    counts = side["input_tokens"] - side["cached_tokens"], side["output_tokens"], side["passes"]
    return [f"{side['first_seconds']:.2f} s", f"{side['warm_seconds']:.2f} s", *(f"{count:,}" for count in counts)]
