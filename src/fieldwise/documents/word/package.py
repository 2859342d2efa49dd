"""Which parts of a docx Word shows, and in what order."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from fieldwise.core.errors import InputError
from fieldwise.documents.embedded import Embedded
from fieldwise.documents.limits import check_unpacked
from fieldwise.documents.text import PAGE
from fieldwise.documents.word.body import Body, related
from fieldwise.documents.word.numbering import Numbering
from fieldwise.documents.word.styles import Styles, attribute, child, is_on


def word_text(content: bytes, name: str, embedded: Embedded) -> str:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_unpacked(name, archive)
        if any("\\" in member for member in archive.namelist()):
            content = _with_slashes(archive)
    try:
        document = docx.Document(io.BytesIO(content))
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{name} is not a readable docx file (it is damaged, a template or Strict Open XML); "
            "open it and save it as a Word Document"
        ) from error
    root, links = document.element, document.part.rels.values()
    parts = {link.reltype.rpartition("/")[2]: link.target_part for link in links if not link.is_external}

    def root_of(kind: str) -> Any:
        return parse_xml(parts[kind].blob) if kind in parts else None

    margins = {kind: list(_shown(document, kind, root_of("settings"))) for kind in ("header", "footer")}
    trees = [root, *(tree for shown in margins.values() for _, tree in shown)]
    has_shapes = any(next(tree.iter("{*}anchor", "{*}pict", "{*}background"), None) is not None for tree in trees)
    styles, numbering = Styles(root_of("styles"), is_page_white=not has_shapes), Numbering(root_of("numbering"))

    def text_of(part: Any, element: Any) -> str:
        return Body(part, styles, numbering, embedded).text(element).strip()

    # Word records where it last began each page. Other programs record only the breaks that were asked for.
    is_laid_out = next(root.iter(qn("w:lastRenderedPageBreak")), None) is not None
    body = Body(document.part, styles, numbering, embedded, "lastRenderedPageBreak" if is_laid_out else "br")
    main, notes = body.text(root.body), []
    for kind in ("footnote", "endnote", "comment"):
        for note in root_of(f"{kind}s") if f"{kind}s" in parts else ():
            if (f"{kind}Reference", attribute(note, "id")) in body.references:
                notes.append(("Comment: " if kind == "comment" else "") + text_of(parts[f"{kind}s"], note))
    headers, footers = (dict.fromkeys(text_of(*shown) for shown in margins[kind]) for kind in ("header", "footer"))
    text = "\n\n".join(["\n".join(headers), main, "\n".join([*notes, *footers])]).strip("\n")
    return PAGE + text if PAGE in main else text


def _with_slashes(archive: zipfile.ZipFile) -> bytes:
    """PowerShell and older .NET write a zip's paths with backslashes."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
        for member in archive.infolist():
            copy.writestr(member.filename.replace("\\", "/"), archive.read(member))
    return buffer.getvalue()


def _shown(document: Any, kind: str, settings: Any) -> Iterator[tuple[Any, Any]]:
    """A file keeps the headers for first and even pages after they are turned off. Sections inherit them."""
    links: dict[str | None, str | None] = {}
    seen = set()
    for section in document.element.xpath("//w:sectPr[not(ancestor::w:sectPrChange)]"):
        links |= {
            attribute(link, "type"): attribute(link, "id") for link in section.iterchildren(qn(f"w:{kind}Reference"))
        }
        turned_on = {
            "first": is_on(child(section, "titlePg")),
            "default": True,
            "even": is_on(child(settings, "evenAndOddHeaders")),
        }
        for pages, is_used in turned_on.items():
            if is_used and (part := related(document.part, links.get(pages))) is not None and part not in seen:
                seen.add(part)
                yield part, parse_xml(part.blob)
