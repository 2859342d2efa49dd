import random

import jsonschema

from training.catch_alls import with_catch_alls

TEAMS = ["roads", "parks", "bins", "tax", "housing"]
FIXED = {
    "urgency": {"enum": ["low", "middling", "high"], "x-ordered": True},
    "topic": {"enum": ["noise", "litter", "other"]},
    "late": {"type": "boolean"},
}
SCHEMA = {"properties": {"team": {"enum": TEAMS, "description": "Who answers"}} | FIXED, "required": ["team"]}
ROWS = [*({"text": team, "labels": {"team": team}} for team in TEAMS), {"labels": {}, "no_option_fits": ["team"]}]


def test_a_row_keeps_its_label_unless_its_option_is_gone():
    counts = set()
    for seed in range(40):
        schema, rows = with_catch_alls(SCHEMA, ROWS, random.Random(seed))
        options = schema["properties"]["team"]["enum"]
        assert {name: schema["properties"][name] for name in FIXED} == FIXED
        if options == TEAMS:
            assert rows == ROWS
            continue
        for row in rows:
            jsonschema.validate(row["labels"], schema)
            assert row["labels"]["team"] == (row["text"] if row.get("text") in options else options[-1])
            assert not row.get("no_option_fits")
        counts.add(len(options))
    assert counts == {5, 6}
