"""Gives a scale from worst to best other names for its levels.

A level is chosen by its first token. Trained on one set of names, an adapter favours a token that means something
alone, such as "bad", and shuns one that does not, such as "very".
"""

import copy
import random

from fieldwise.schema.plan import compile_plan
from training.corpus import Chunk

_PLAIN = ("terrible", "bad", "okay", "good", "great")
_BAD = ("bad", "poor", "weak", "negative", "unhappy", "disappointing", "dissatisfied")
_GOOD = ("good", "good", "strong", "positive", "happy", "pleasing", "satisfied")  # in the same order
_MIDDLES = ("so-so", "mixed", "mediocre", "in between", "neither", "passable", "lukewarm", "3 of 5", "half and half")
_WORST, _BEST = ("abysmal", "dire", "atrocious", "awful"), ("superb", "outstanding", "top notch", "first rate")
_STRONG = ("very", "very", "really", "extremely")


def with_other_levels(chunk: Chunk, generator: random.Random) -> Chunk:
    """Any chunk with no scale of those plain levels stays as it is."""
    scales = [field.path[0] for field in chunk.plan.fields if field.options == _PLAIN and len(field.path) == 1]
    if not scales or any(row.values for row in chunk.rows):
        return chunk
    schema = copy.deepcopy(chunk.plan.schema.document)
    for key in scales:
        schema["properties"][key]["enum"] = _levels(generator)
    plan = compile_plan(schema)
    twins = dict(zip(chunk.plan.questions, plan.questions, strict=True))
    rows = [row._replace(answers={twins[q]: answer for q, answer in row.answers.items()}) for row in chunk.rows]
    return Chunk(chunk.name, plan, rows)


def _levels(generator: random.Random) -> list[str]:
    (bad, good), strong = generator.choice(list(zip(_BAD, _GOOD, strict=True))), generator.choice(_STRONG)
    worst = generator.choice([f"{strong} {bad}", f"{strong} {bad}", generator.choice(_WORST)])
    best = generator.choice([f"{strong} {good}", generator.choice(_BEST)])
    return [worst, bad, generator.choice(_MIDDLES), good, best]
