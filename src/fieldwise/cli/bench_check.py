"""`fieldwise bench --check`: the probabilities on the chosen device against those on the CPU."""

import gc
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fieldwise.cli.flags import Flags
from fieldwise.core.errors import InputError
from fieldwise.core.progress import progress
from fieldwise.core.runtime import RuntimeInfo
from fieldwise.core.values import to_json
from fieldwise.runtimes.loading import has_devices

# Rounding to 16 bits moves a probability by hundredths. A wrong mask, position or kernel moves many by tenths.
MEAN_GAP, LARGEST_GAP = 0.03, 0.2

Cases = Sequence[tuple[str, str, Sequence[str]]]  # a name, a schema and texts
_Shares = dict[tuple[str, int, str], dict[str, float]]  # by case, text and field: each option's probability


def check(flags: Flags, cases: Cases) -> dict[str, Any]:
    """Both sides have the same runtime and precision, so that only the device differs."""
    flags = replace(flags, effort=flags.effort or "fast")  # a second look at a field would hang on a threshold
    info, chosen = _read(flags, cases, "the chosen device")
    gc.collect()  # so that the model is never in memory twice
    precision = next((name for name in ("bfloat16", "float16", "float32") if name in info.recipe), "auto")
    _, on_cpu = _read(replace(flags, runtime=info.runtime, device="cpu", precision=precision), cases, "the CPU")
    gaps = {place: _gap(chosen[place], on_cpu[place]) for place in chosen if place in on_cpu}
    if not gaps:
        raise InputError("the schema has no field with options to compare; leave it out, to use the examples")
    (name, _, pointer), largest = max(gaps.items(), key=lambda entry: entry[1])
    mean = sum(gaps.values()) / len(gaps)
    return {
        "model": info.model,
        "runtime": info.runtime,
        "recipe": info.recipe,
        "fields": len(gaps),
        "mean_gap": mean,
        "largest_gap": largest,
        "largest_at": f"{name} {pointer}",
        "agrees": mean <= MEAN_GAP and largest <= LARGEST_GAP,
    }


def summary(report: dict[str, Any]) -> str:
    gaps = (
        "{model} on {runtime} ({recipe}): over {fields} fields, probabilities are {mean_gap:.3f} from the CPU's on "
        "average, and {largest_gap:.3f} at most ({largest_at})."
    ).format(**report)
    if report["agrees"]:
        return f"{gaps}\nThat is within rounding."
    return f"{gaps}\nThat is more than rounding explains. Use --precision float32 or --device cpu."


def _read(flags: Flags, cases: Cases, side: str) -> tuple[RuntimeInfo, _Shares]:
    tasks = [flags.read_task(place) for _, place, _ in cases]
    engine = flags.open_model(tasks[0].model)
    if not has_devices(engine.info.runtime):
        raise InputError(f"{engine.info.runtime} has no other device to compare; name a GPU's runtime with --runtime")
    shares: _Shares = {}
    with progress(f"Reading on {side}", sum(len(texts) for *_, texts in cases)) as advance:
        for (name, _, texts), task in zip(cases, tasks, strict=True):
            pipeline = flags.attach(task, engine)
            for index, text in enumerate(texts):
                for pointer, field in pipeline.predict(text).fields.items():
                    if field.options:
                        shares[name, index, pointer] = {to_json(o.value): o.probability for o in field.options}
                advance(1)
    return engine.info, shares


def _gap(first: dict[str, float], second: dict[str, float]) -> float:
    return max(abs(first.get(option, 0.0) - second.get(option, 0.0)) for option in first | second)
