"""A schema's text as JSON or YAML, and what is wrong with it in plain words."""

import json
import re
from typing import Any

import yaml

from fieldwise.core.errors import SchemaError

# The beginning of a parser's message, and what it comes to.
_CAUSES = {
    "Expecting ','": "a comma or a closing bracket is missing",
    "Expecting ':'": "a colon is missing after the name",
    "Expecting property name": "a name in double quotes is missing, or the comma before it is one too many",
    "Expecting value": "a value is missing, or lacks its double quotes",
    "Extra data": "there is more after the closing bracket",
    "Illegal trailing comma": "this comma is one too many",
    "Invalid \\": "a backslash must be written twice",
    "Invalid control": "a string holds a line break or a tab; a closing quote may be missing",
    "Unterminated string": "a closing quote is missing",
    "could not find expected ':'": "a colon is missing after the name",
    "expected ',' or": "a comma or a closing bracket is missing",
    "expected <block end>": "this does not fit with what is before it; check the indentation and quotes",
    "expected the node content": "a value or a closing bracket is missing",
    "found character '\\t'": "a tab is used; use spaces",
    "found unexpected end of stream": "a closing quote is missing",
    "found unhashable key": "a name is a list or an object; check the brackets",
    "mapping values are not allowed": "a colon is out of place; check the indentation, or put the text in quotes",
}


class _JsonLikeYaml(yaml.SafeLoader):
    """YAML 1.1 reads the options `no`, `010` and `2024-05-01` as false, 8 and a date. Here they stay text."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            for name in (
                (value.value if isinstance(value, yaml.SequenceNode) else [value]) if key.value == "type" else ()
            ):
                if name.value == "null":  # the name of a type, in `type: [string, null]`
                    name.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def scan_plain(self) -> Any:
        """As in YAML 1.2, a question mark does not end a word between brackets: `{total: number?}`."""
        peek = super().peek
        vars(self)["peek"] = lambda index=0: peek(index).replace("?", "x")
        try:
            return super().scan_plain()
        finally:
            del vars(self)["peek"]


_JsonLikeYaml.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _JsonLikeYaml.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def parse_schema(text: str, *, is_json: bool = False) -> Any:
    """JSON, or YAML where it is not JSON. It may be in a Markdown fence, as it is when copied from a chat."""
    if text.lstrip().startswith("```"):
        text = re.sub(r"(?m)^ *```\w*(?=\r?$)", "", text)
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            if is_json or text.lstrip().startswith('{"'):
                raise _not_valid("JSON", text, error.lineno, error.colno, error.msg) from error
        return yaml.load(text, _JsonLikeYaml)
    except yaml.MarkedYAMLError as error:
        problem = error.problem or ""
        is_unclosed = problem.startswith(("could not find", "found unexpected end"))  # noticed only further on
        mark = (error.context_mark if is_unclosed else error.problem_mark) or error.context_mark
        raise _not_valid("YAML", text, mark.line + 1 if mark else 1, mark.column + 1 if mark else 1, problem) from error
    except yaml.reader.ReaderError as error:
        lines = text[: error.position].split("\n")
        raise _not_valid("YAML", text, len(lines), len(lines[-1]) + 1, "there is a control character") from error
    except (ValueError, LookupError, AttributeError, TypeError) as error:  # a value that its !!tag does not fit
        raise SchemaError(f"not valid JSON or YAML: a value cannot be read ({str(error)[:80]})") from error
    except RecursionError:
        raise SchemaError("the schema is nested too deeply") from None


def _not_valid(language: str, text: str, line: int, column: int, problem: str) -> SchemaError:
    cause = next((plain for start, plain in _CAUSES.items() if problem.startswith(start)), problem)
    lines = [*text.split("\n")[:line], ""]
    rest = lines[min(line, len(lines)) - 1][column - 1 :]
    if not text.strip():
        cause = "it is empty"
    elif language == "JSON" and rest.startswith(("//", "/*", "#")):
        cause = "JSON has no comments; remove this one, or use YAML"
    elif any("\u00a0" in own for own in lines[-3:]):
        cause += "; a no-break space on this line or the one before may be the cause"
    return SchemaError(f"not valid {language} at line {line}, column {column}: {cause}")
