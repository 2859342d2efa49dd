"""What a page's own style sheets say of each element: whether it is seen, and how it is laid out."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

import cssselect2
import tinycss2
from tinycss2.color3 import parse_color

from fieldwise.documents.html.variables import declared, resolved

Declarations = Mapping[str, str]
Colour = tuple[float, ...]

_SCREEN_PIXELS = 1280
_PIXELS = {"pt": 4 / 3, "em": 16, "rem": 16, "%": 0.16, "in": 96, "cm": 38, "mm": 3.8}
_LENGTH = re.compile(r"(-?\d*\.?\d+)([a-z%]*)")
_SMALLEST_PIXELS = 2  # of letters, or of a box that clips them
_OFF_SCREEN_PIXELS = -999
_LONGEST_SELECTOR = 10_000  # characters, with those of the rules that it is nested in
_STRUCK = {"del", "s", "strike"}
_SHORTHANDS = {"text-decoration-line": "text-decoration", "background-color": "background", "overflow-y": "overflow"}


@dataclass(frozen=True, slots=True)
class Look:
    """What an element hands down to those inside it. A colour is None where it cannot be known."""

    is_visible: bool = True
    is_tiny: bool = False
    is_struck: bool = False
    is_preformatted: bool = False
    is_in_capitals: bool = False
    font: str | None = None
    colour: Colour | None = None
    background: Colour | None = None

    @property
    def shows_text(self) -> bool:
        blends_in = self.colour is not None and (self.colour == self.background or self.colour[3] == 0)
        return self.is_visible and not self.is_tiny and not blends_in

    def inside(self, tag: str, attributes: Mapping[str, str], style: Declarations) -> "Look":
        size = pixels(style.get("font-size", ""))
        is_relative = style.get("font-size", "").endswith(("%", "em")) and not style["font-size"].endswith("rem")
        is_tiny = self.is_tiny and "font" not in style and "font-size" not in style and "size" not in attributes
        colour = style.get("color", attributes.get("color") if tag == "font" else attributes.get("text"))
        if any(name.endswith("background-clip") for name in style):  # the letters take the background's colours
            colour = "unknown"
        inherited = None if tag in ("a", "button", "input", "select", "textarea", "table") else self.colour
        font = style.get("font-family", attributes.get("face"))
        spacing = style.get("white-space", "pre" if tag in ("pre", "textarea") else "")
        case = style.get("text-transform", "inherit")
        return Look(
            is_visible={"hidden": False, "collapse": False, "visible": True}.get(
                style.get("visibility", ""), self.is_visible
            ),
            is_tiny=is_tiny if size is None else size < _SMALLEST_PIXELS or (is_relative and self.is_tiny),
            is_struck=self.is_struck
            or "line-through" in style.get("text-decoration", "line-through" if tag in _STRUCK else ""),
            is_preformatted=spacing.startswith("pre") if spacing else self.is_preformatted,
            is_in_capitals=self.is_in_capitals if case == "inherit" else case == "uppercase",
            font=font.split(",")[0].strip("\"' ").title() if font else self.font,
            colour=inherited if colour is None else _colour(colour),
            background=self._background(attributes, style),
        )

    def _background(self, attributes: Mapping[str, str], style: Declarations) -> Colour | None:
        if "background-image" in style or "background" in attributes or "text-shadow" in style:
            return None
        given = style.get("background", attributes.get("bgcolor", "none"))
        if given in ("none", "transparent", "inherit"):
            is_moved = style.get("position", "static") != "static" or "transform" in style
            return (
                None
                if is_moved or any("-" in style.get(side, "") for side in ("margin", "margin-top"))
                else self.background
            )
        colour = _colour(given)
        return colour if colour and colour[3] == 1 else None


class StyleSheets:
    def __init__(self, sheets: Iterable[tuple[str, str]]) -> None:
        """Takes each sheet's media query and its text."""
        self._matcher = cssselect2.Matcher()
        for media, text in sheets:
            if _applies(media):
                self._add(tinycss2.parse_stylesheet(text, skip_comments=True, skip_whitespace=True))

    def styles(self, element: Any, inherited: Declarations) -> tuple[dict[str | None, dict[str, str]], Declarations]:
        """Of a cssselect2 element under None, and of its pseudo-elements under "before" and "after".

        Then its variables, with those that it `inherited`.
        """
        blocks = [(pseudo, block) for _, _, pseudo, block in self._matcher.match(element)]  # the weakest first
        if inline := element.etree_element.get("style"):
            blocks.append((None, _declarations(inline)))
        styles: dict[str | None, dict[str, str]] = {None: {}}
        for importance in (0, 1):
            for pseudo, block in blocks:
                styles.setdefault(pseudo, {}).update(block[importance])
        variables = declared(styles[None], inherited)
        return {
            pseudo: resolved(style, declared(style, variables) if pseudo else variables)
            for pseudo, style in styles.items()
        }, variables

    def _add(self, rules: list[Any], outer: str = "") -> None:
        """`outer` is the selector of the rule that these are nested in."""
        for rule in rules:
            with suppress(cssselect2.SelectorError, RecursionError):
                if rule.type == "qualified-rule":
                    self._add_block(_nested(rule.prelude, outer) if outer else tinycss2.serialize(rule.prelude), rule)
                elif rule.type == "at-rule" and rule.content and _is_in_force(rule):
                    if outer:
                        self._add_block(outer, rule)
                    else:
                        self._add(tinycss2.parse_rule_list(rule.content, skip_comments=True, skip_whitespace=True))

    def _add_block(self, selectors: str, rule: Any) -> None:
        for selector in cssselect2.compile_selector_list(selectors):
            self._matcher.add_selector(selector, _declarations(tinycss2.serialize(rule.content)))
        if any(token.type == "{} block" for token in rule.content):
            self._add(tinycss2.parse_blocks_contents(rule.content, skip_comments=True, skip_whitespace=True), selectors)


def is_removed(style: Declarations) -> bool:
    """Whether nothing inside the element can be seen, whatever that says of itself."""
    if not style:
        return False

    def is_below(limit: float, *names: str) -> bool:
        return any((size := pixels(style.get(name, ""))) is not None and size < limit for name in names)

    is_placed = style.get("position") in ("absolute", "fixed", "relative")
    return (
        style.get("display") == "none"
        or (pixels(style.get("opacity", "")) == 0 and not any(name.startswith("animation") for name in style))
        or (
            style.get("overflow") in ("hidden", "clip")
            and is_below(_SMALLEST_PIXELS, "height", "max-height", "width", "max-width")
            and not any(name.startswith("padding") and pixels(style[name]) != 0 for name in style)
        )
        or (is_placed and is_below(_OFF_SCREEN_PIXELS, "left", "top"))
        or is_below(_OFF_SCREEN_PIXELS, "text-indent", "margin-left")
        or bool(re.fullmatch(r"rect\(([01](px)?[, ]*){4}\)", style.get("clip", "")))
    )


def generated_text(style: Declarations | None) -> str:
    """The strings of a pseudo-element, but not an icon font's private characters."""
    if not style or is_removed(style):
        return ""
    tokens = tinycss2.parse_component_value_list(style.get("content", ""))
    return re.sub("[\ue000-\uf8ff]", "", "".join(token.value for token in tokens if token.type == "string"))


def grid_columns(style: Declarations) -> int:
    """0 where the count depends on the window."""
    count = 0
    for token in tinycss2.parse_component_value_list(style.get("grid-template-columns", "")):
        if token.type == "function" and token.lower_name == "repeat":
            times, *tracks = [part for part in token.arguments if part.type not in ("whitespace", "literal")] or [token]
            if times.type != "number":
                return 0
            count += (times.int_value or 0) * len(tracks)
        else:
            count += token.type in ("dimension", "percentage", "function") or token.serialize().endswith(
                ("auto", "-content")
            )
    return count


def pixels(length: str) -> float | None:
    found = _LENGTH.fullmatch(length) if len(length) < 20 else None
    return float(found[1]) * _PIXELS.get(found[2], 1) if found else None


def _colour(value: str) -> Colour | None:
    colour = parse_color(value)
    return tuple(colour) if isinstance(colour, tuple) else None


@lru_cache(maxsize=1024)
def _declarations(text: str) -> tuple[Declarations, Declarations]:
    """The ordinary ones, and the important ones."""
    blocks: tuple[dict[str, str], dict[str, str]] = ({}, {})
    for found in tinycss2.parse_blocks_contents(text, skip_comments=True, skip_whitespace=True):
        if found.type != "declaration":
            continue
        with suppress(RecursionError):  # brackets that are never closed spoil only their declaration, as in a browser
            value = tinycss2.serialize(token for token in found.value if token.type != "comment").strip()
            name = found.name if found.name.startswith("--") else _SHORTHANDS.get(found.lower_name, found.lower_name)
            blocks[found.important][name] = value
    return blocks


def _nested(prelude: list[Any], outer: str) -> str:
    """A selector with no & is for what is inside `outer`."""
    selectors = []
    for is_comma, tokens in groupby(prelude, key=lambda token: token == ","):
        if not is_comma:
            selector = tinycss2.serialize(tokens)
            selectors.append(selector if "&" in selector else f"& {selector}")
    parts = re.split(r"(?<!\\)&", ",".join(selectors))
    return f":is({outer})".join(parts) if len(parts) * len(outer) < _LONGEST_SELECTOR else ""


def _is_in_force(rule: Any) -> bool:
    keyword = rule.lower_at_keyword
    return keyword == "layer" or (keyword == "media" and _applies(tinycss2.serialize(rule.prelude)))


def _applies(media: str) -> bool:
    """On a desktop's screen."""

    def holds(term: str) -> bool:
        if found := re.fullmatch(r"\(\s*(?:(min|max)-(?:device-)?width\s*:|width\s*([<>])=?)([^()]*)\)", term):
            size, is_least = pixels(found[3].strip()), found[1] == "min" or found[2] == ">"
            return size is not None and (size <= _SCREEN_PIXELS if is_least else size >= _SCREEN_PIXELS)
        return term in ("", "all", "screen", "only screen", "not print")

    return any(all(holds(term.strip()) for term in query.split(" and ")) for query in media.lower().split(","))
