import json
import random
import shutil
import sqlite3

import jsonschema
import numpy as np
import pytest
from support.stub import stub_model, wants

from fieldwise import Extractor, InputError
from fieldwise.core import examples
from fieldwise.core.examples import EXAMPLES, examples_folder, load_example
from fieldwise.engine.grammar import Constraint, from_text

SQL = (examples_folder() / "sql" / "select.lark").read_text()


def rows(name, file):
    return [json.loads(line) for line in (examples_folder() / name / file).read_text("utf-8").splitlines()]


def test_every_folder_with_a_schema_is_listed():
    assert {path.parent.name for path in examples_folder().glob("*/schema.json")} == set(EXAMPLES)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_compiles_and_has_distinct_texts(name):
    example = load_example(name)
    jsonschema.Draft202012Validator.check_schema(example.schema)
    assert [field.path[0] for field in Extractor(example.schema)._pipeline.task.plan.fields[1:]] == example.schema[
        "required"
    ]
    assert len({example.text, *example.texts}) == 1 + len({row["id"] for row in rows(name, "texts.jsonl")}) > 8


def test_the_examples_have_the_sizes_that_the_docs_give():
    fields = {name: load_example(name).schema["properties"] for name in EXAMPLES}
    assert [len(fields[name]) for name in ("fraud_routing", "code_security", "support_triage")] == [4, 5, 28]
    assert sum("enum" in field for field in fields["support_triage"].values()) == 12
    assert len(set(fields["tariff_routing"]["category"]["enum"])) == 255


@pytest.mark.parametrize("name", ["fraud_routing", "support_triage"])
def test_labels_are_valid_and_cover_every_field(name):
    schema, labelled = load_example(name).schema, rows(name, "labels.jsonl")
    assert [{"id": row["id"], "text": row["text"]} for row in labelled] == rows(name, "texts.jsonl")
    partial = jsonschema.Draft202012Validator(schema | {"required": []})
    for row in labelled:
        partial.validate(row["labels"])
    for field in schema["properties"]:
        assert len({row["labels"][field] for row in labelled if field in row["labels"]}) > 1, field


def test_a_wheel_finds_its_own_copy(tmp_path, monkeypatch):
    package, source = tmp_path / "site-packages" / "fieldwise", examples_folder()
    monkeypatch.setattr(examples, "_PACKAGE", package)
    with pytest.raises(InputError, match="install fieldwise again"):
        examples_folder()
    shutil.copytree(source, package / "examples")
    assert examples_folder() == package / "examples"


def test_an_unknown_example_lists_the_known():
    with pytest.raises(InputError, match="fraud_routing"):
        load_example("../sql")


@pytest.fixture(scope="module")
def sql():
    return Constraint(stub_model()._engine.vocabulary, from_text(SQL))


def accepts(sql, statement):
    tokens = [sql.vocabulary.single_bytes[bytes([byte])] for byte in statement.encode()]
    if sql.admits(tokens) < len(tokens):
        return False
    walked = sql.copy()
    walked.consume(tokens)
    return walked.may_end


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT * FROM orders;",
        "SELECT DISTINCT country FROM orders ORDER BY country DESC LIMIT 10 OFFSET 5;",
        "SELECT country, SUM(total) AS revenue, COUNT(*) FROM orders GROUP BY country HAVING COUNT(id) >= 2;",
        "SELECT o.*, c.name FROM orders o LEFT JOIN customers AS c ON o.customer_id = c.id WHERE c.name IS NOT NULL;",
        "SELECT id FROM orders INNER JOIN items ON id = order_id WHERE (total > -1.5 OR note LIKE '%; DROP%');",
        "SELECT id FROM orders WHERE id NOT IN (SELECT id FROM refunds) AND total * 2 BETWEEN 10 AND 20;",
        "SELECT updated_at, selection FROM deleted_orders WHERE country IN ('FR', 'DE');",
    ],
)
def test_the_sql_grammar_accepts_selects(sql, statement):
    assert accepts(sql, statement)


@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE orders;",
        "DELETE FROM orders;",
        "UPDATE orders SET total = 0;",
        "INSERT INTO orders SELECT * FROM refunds;",
        "SELECT * FROM orders; DROP TABLE orders;",
        "SELECT * INTO copy FROM orders;",
        "SELECT * FROM orders into;",
        "SELECT * FROM orders FOR UPDATE;",
        "SELECT pg_sleep(10) FROM orders;",
        "SELECT 1 -- 1 FROM orders;",
        "SELECT '\\' FROM orders;",
        "SELECT * FROM orders",
    ],
)
def test_the_sql_grammar_rejects_the_rest(sql, statement):
    assert not accepts(sql, statement)


def test_sqlite_parses_whatever_the_grammar_admits(sql):
    chance, finished = random.Random(0), 0
    database = sqlite3.connect(":memory:")
    for _ in range(60):
        walked, tokens = sql.copy(), []
        while not walked.may_end and len(tokens) < 400:
            allowed = np.flatnonzero(walked.allowed()).tolist()
            # Shy of names and brackets, which go on for ever.
            weights = [0.02 if sql.vocabulary.token_bytes[token].strip(b" ;'").islower() else 1 for token in allowed]
            tokens += chance.choices(allowed, weights)
            walked.consume(tokens[-1:])
        if walked.may_end:
            finished += 1
            with pytest.raises(sqlite3.OperationalError, match="no such table"):
                database.execute(sql.vocabulary.decode(tokens).decode())
    database.close()
    assert finished > 20


def test_a_model_that_wants_a_second_statement_writes_only_the_first():
    model = stub_model(wants("SELECT id FROM orders; DROP TABLE orders;"))
    assert model.generate("List the orders.", grammar=SQL).text == "SELECT id FROM orders;"
