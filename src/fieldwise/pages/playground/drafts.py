"""What one tab has in its editors. Whatever the user wrote or opened is kept when something takes its place."""

from dataclasses import dataclass, replace
from pathlib import Path

from fieldwise.core.document import Document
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
        self._kept: list[Draft] = []  # the newest last

    @property
    def can_go_back(self) -> bool:
        return bool(self._kept)

    def document(self, text: str) -> str | Document:
        """An opened file's pages hold only while its text is unchanged."""
        opened = self.current.opened
        return opened if opened and opened.text == text else text

    def edit(self, text: str, schema_source: str) -> None:
        # Gradio's editor strips what it is given.
        if (text, schema_source.strip()) != (self.current.text, self.current.schema_source.strip()):
            self.current = replace(self.current, text=text, schema_source=schema_source, example=None)

    def open_example(self, name: str) -> None:
        self._replace(_example(name), len(self._kept))

    def open_upload(self, path: Path) -> None:
        """Deletes the file, which is the server's temporary copy."""
        try:
            document = document_from_bytes(path.read_bytes(), f"the file {path.name}")
        finally:
            path.unlink(missing_ok=True)
        self._replace(Draft(document.text, self.current.schema_source, opened=document), len(self._kept))

    def go_back(self) -> None:
        """Doing it again goes round all that are kept."""
        if self._kept:
            self._replace(self._kept.pop(), 0)

    def _replace(self, draft: Draft, place: int) -> None:
        if self.current.example is None:
            self._kept.insert(place, self.current)
        self.current = draft


def _example(name: str) -> Draft:
    example = load_example(name)
    return Draft(example.text, example.schema_source, name)
