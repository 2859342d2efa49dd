"""What stands in the text for an `img`."""

import base64
import re
from collections.abc import Callable, Mapping
from urllib.parse import unquote_to_bytes

from fieldwise.documents.embedded import Embedded
from fieldwise.documents.html.css import Declarations, pixels
from fieldwise.documents.text import left_out

Resolver = Callable[[str], bytes | None]  # from a `src` to the picture that an email carries for it

_SMALLEST_PIXELS = 100  # a linked picture with a shorter side is a logo, a button or a rule
_DECORATION = re.compile(r"logo|icon|spacer|pixel", re.IGNORECASE)


def image_text(attributes: Mapping[str, str], style: Declarations, embedded: Embedded, resolve: Resolver) -> str:
    """A picture that is only linked to shows its `alt`, as it does in a mail program."""
    source, alt = attributes.get("src", "").strip(), " ".join(attributes.get("alt", "").split())
    is_inside = source[:5].lower() == "data:"
    label = (
        "a picture" if is_inside or not source else f"the picture {source.partition('?')[0].rpartition('/')[2][:60]}"
    )
    if (content := _data(source) if is_inside else resolve(source)) is not None:
        return embedded.picture(content, label.replace("cid:", ""))
    if not is_inside and _DECORATION.search(f"{source} {alt} {attributes.get('class', '')}"):
        return ""
    sides = [style.get(side, attributes.get(side, "")) for side in ("width", "height")]
    sizes = [size for side in sides if not side.endswith("%") and (size := pixels(side)) is not None]
    is_small = any(size < _SMALLEST_PIXELS for size in sizes)
    note = "" if is_small or not (source or "srcset" in attributes) else left_out(f"{label} (it is not in the file)")
    return (f"[{alt}]" if alt else "") + note


def _data(source: str) -> bytes | None:
    kind, _, data = source.partition(",")
    try:
        return base64.b64decode(unquote_to_bytes(data) + b"==") if kind.endswith("base64") else unquote_to_bytes(data)
    except ValueError:
        return None
