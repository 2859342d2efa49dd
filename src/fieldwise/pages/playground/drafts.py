"""What one tab has in its editors. Whatever the user wrote or opened is kept when something takes its place."""

from dataclasses import dataclass, replace
from pathlib import Path

from fieldwise.core.document import Document
from fieldwise.core.errors import InputError
from fieldwise.core.examples import EXAMPLES, load_example
from fieldwise.documents.read import document_from_bytes


@dataclass(frozen=True, slots=True)
class Draft:
    text: str
    schema_source: str
    example: str | None = None  # its name, for as long as it is unchanged
    opened: Document | None = None


class Drafts:
    def __init__(self) -> None:
        self.current = _example(EXAMPLES[0])
        self.kept: list[Draft] = []  # the newest last
        self.arrived: Document | None = None  # read, and not yet in the editor

    @property
    def can_go_back(self) -> bool:
        return bool(self.kept)

    def document(self, text: str) -> str | Document:
        """An opened file's pages hold only while its text is unchanged."""
        opened = self.current.opened
        return opened if opened and opened.text == text else text

    def edit(self, text: str | None, schema_source: str | None) -> None:
        text, schema_source = text or "", schema_source or ""
        # Gradio's editor strips what it is given.
        if (text, schema_source.strip()) != (self.current.text, self.current.schema_source.strip()):
            self.current = replace(self.current, text=text, schema_source=schema_source, example=None)

    def open_example(self, name: str) -> None:
        """An opened document stays and gets the example's schema, unless it has that already."""
        example, current = _example(name), self.current
        if current.opened and current.schema_source.strip() != example.schema_source.strip():
            example = replace(current, schema_source=example.schema_source)
        self._replace(example, len(self.kept))

    def open_document(self, document: Document) -> None:
        self._replace(Draft(document.text, self.current.schema_source, opened=document), len(self.kept))

    def go_back(self) -> None:
        """Doing it again goes round all that are kept."""
        if self.kept:
            self._replace(self.kept.pop(), 0)

    def take_over(self, other: "Drafts") -> None:
        """From the page that this one reloads or duplicates."""
        self.current, self.kept = other.current, list(other.kept)

    def _replace(self, draft: Draft, place: int) -> None:
        if self.current.example is None:
            self.kept.insert(place, self.current)
        self.current = draft


def read_upload(path: Path) -> Document | InputError:
    """Deletes the file, which is the server's temporary copy."""
    try:
        return document_from_bytes(path.read_bytes(), f"the file {path.name}")
    except InputError as error:
        return error
    finally:
        path.unlink(missing_ok=True)


def _example(name: str) -> Draft:
    example = load_example(name)
    return Draft(example.text, example.schema_source, name)
