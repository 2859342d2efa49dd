"""Says in words what the model is shown, and how each field is read."""

import textwrap

from fieldwise.backends.local_values import token_budget
from fieldwise.long.verdicts import judged_in
from fieldwise.long.windows import is_long
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.reader import Request
from fieldwise.read.reading import Reading
from fieldwise.read.wording import Wording, opening
from fieldwise.schema.fields import ChoiceField, Field, OpenField, SetField

_SHOWN = 4000  # characters of the text


def explanation(pipeline: Pipeline, text: str) -> str:
    """It reads the text, so give it a pipeline with a memory."""
    task, lines = pipeline.task, []
    methods = {f: task.fitted.method(task.plan, f.pointer) if task.fitted else ["branch"] for f in task.plan.fields}
    if task.fitted:
        lines.append("The task is fitted, and answers each field from these sources:")
        lines += dict.fromkeys(f"  {_name(f)}  {', '.join(sources)}" for f, sources in methods.items() if sources)
    if task.plan.computed:
        lines.append("These fields are computed, and the model is not shown them:")
        lines += [f"  {_name(field)}  {field.expression.source}" for field in task.plan.computed if field.expression]
    if not task.needs_prompt or task.is_all_computed:
        return "\n".join(lines)
    reader, judged = pipeline.reader(), judged_in(task, text)
    fields = [f for f in task.plan.fields if f not in judged and (not task.fitted or "branch" in methods[f])]
    (reading,) = pipeline.read([Request(text, pipeline.readout, fields=fields)])
    asked = reading.asked if isinstance(reading, Reading) else set()
    shown = (textwrap.shorten(text, _SHOWN) if len(text) > _SHOWN else text).strip()
    if not task.independent or reader.wording.adapter or any(isinstance(f, OpenField) for f in fields):
        lines.append(reader.backend.show(shown, asked=False))
    lines.append("Fields, each on a branch of its own:")
    for field in fields:
        if how := _method(field, reader.wording):
            level = f", on dependency level {field.level + 1}" if field.level else ""
            effort = "asked in full" if field in asked else "read after its key"
            effort = "read with the adapter" if reader.wording.adapter else effort
            lines.append(f"  {_name(field)}  {opening(field, {})}  {how}{level}; {effort}")
    if asked and not reader.wording.adapter:
        lines += ["A field is asked in full after this.", reader.backend.show(shown, asked=True)]
    if is_long(task, text):
        lines.append("The text is too long for one prompt, so each window that is read takes its place in turn.")
    if judged:
        lines.append("These verdicts are read otherwise, each as a yes or no about its nearest passages alone:")
        lines += [f"  {_name(field)}" for field in judged]
    return "\n".join(lines)


def _name(field: Field) -> str:
    return field.pointer or "(root)"


def _method(field: Field, wording: Wording) -> str:
    count = len(field.options)
    if field.key in wording.shortlisted:
        return f"{count:,} options, shortlisted by retrieval score, with a yes or no for each near one"
    if isinstance(field, ChoiceField):
        return f"{count:,} options, scored" if count > 1 else "a constant"
    steps = ["scored as stated or not"] if count > 1 else []
    if isinstance(field, SetField):
        steps.append(f"one yes or no for each of {len(field.members):,} members")
    if isinstance(field, OpenField):
        how = "copied from the text" if field.is_span else "written under a grammar"
        steps.append(f"{how}, up to {token_budget(field)} tokens")
    return ", then ".join(steps)
