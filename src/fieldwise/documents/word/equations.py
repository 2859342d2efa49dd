"""Word's equations, on one line."""

import re
from typing import Any

from fieldwise.documents.text import RAISED, left_out
from fieldwise.documents.word.styles import attribute, child, kind

_FORMS = {
    "f": "{num}/{den}",
    "sSup": "{e}^{sup}",
    "sSub": "{e}_{sub}",
    "sSubSup": "{e}_{sub}^{sup}",
    "rad": "{deg}√{e}",
}
_UNREAD = {"m", "nary", "acc", "bar", "groupChr", "limLow", "limUpp", "sPre", "eqArr", "phant"}


def equation_text(element: Any) -> str:
    name = kind(element)
    if name == "t":
        return element.text or ""
    if name in ("del", "moveFrom") or name.endswith("Pr"):
        return ""
    if name in _FORMS:
        text = re.sub(r"{(\w+)}", lambda part: _operand(child(element, part[1])), _FORMS[name])
        return RAISED + text if name == "f" else text  # 2 and 1/3 must not read as 21/3
    if name == "d":
        signs = (("begChr", "("), ("sepChr", "|"), ("endChr", ")"))
        opening, between, closing = (
            usual if (found := child(element, "dPr", sign)) is None else attribute(found) or "" for sign, usual in signs
        )
        return opening + between.join(equation_text(part).strip() for part in element if kind(part) == "e") + closing
    inner = "".join(map(equation_text, element))
    return inner + left_out("the layout of an equation") if name in _UNREAD else inner


def _operand(element: Any) -> str:
    text = "" if element is None else equation_text(element).strip()
    return text if re.fullmatch(r"[\w.,]*", text) else f"({text})"
