"""Gives a schema's choices an option such as "other".

A model takes such an option whenever the right one needs a step of thought, and few written schemas have one.
"""

import copy
import random
from typing import Any

from fieldwise.read.retrieval import is_long_list
from fieldwise.schema.fields import ChoiceField, catch_all
from fieldwise.schema.plan import compile_plan

Json = dict[str, Any]

_SHARE = 0.7  # of the choices
_NAMES = ("other", "other", "other", "Other", "misc")
_HINTS = ("", "", "", "Use {} for anything else.", "{} for spam and unrelated matters.", "Choose {} if unsure.")
_MANY = 5  # options, of which the catch-all may take one's place, so that it is sometimes right


def with_catch_alls(schema: Json, rows: list[Json], generator: random.Random) -> tuple[Json, list[Json]]:
    plan, (schema, rows) = compile_plan(schema), copy.deepcopy((schema, rows))
    for field in plan.fields:
        if not isinstance(field, ChoiceField) or len(field.path) != 1 or field.variant:
            continue
        key = field.path[0]
        own = schema.get("properties", {}).get(key, {})
        stated = [option for option in own.get("enum", ()) if isinstance(option, str)]
        is_plain = len(stated) >= 3 and not (field.ordered or is_long_list(field)) and catch_all(field) is None
        if not is_plain or generator.random() > _SHARE:
            continue
        name = generator.choice(_NAMES)
        dropped = generator.choice(stated) if len(stated) >= _MANY and generator.random() < 0.5 else name
        if dropped.casefold() in own.get("description", "").casefold():
            dropped = name
        own["enum"] = [*(option for option in own["enum"] if option not in (dropped, name)), name]
        if (hint := generator.choice(_HINTS)) and "description" in own:
            own["description"] = f"{own['description'].rstrip('.')}. {hint.format(name)}"
        for row in rows:
            if key in row.get("no_option_fits", ()) or row["labels"].get(key) == dropped:
                row["labels"][key] = name
                row["no_option_fits"] = [other for other in row.get("no_option_fits", ()) if other != key]
    return schema, rows
