"""The pictures and files inside a docx, an email or a page."""

from collections.abc import Callable

from fieldwise.core.errors import InputError
from fieldwise.documents.limits import MOST_ATTACHMENTS, MOST_SCANNED_PAGES, check_characters, check_limit
from fieldwise.documents.text import PAGE, left_out


class Embedded:
    """One serves a document and all that it holds, so the limits are on the whole."""

    def __init__(self, name: str, read: Callable[[bytes, str, str | None, "Embedded"], str]) -> None:
        self._name, self._read = name, read
        self._pictures: dict[bytes, str] = {}
        self._files = self._characters = 0

    def picture(self, content: bytes, label: str) -> str:
        from fieldwise.documents.scans import picture_text

        if content not in self._pictures:
            if sum(map(bool, self._pictures.values())) >= MOST_SCANNED_PAGES:
                return left_out(f"the pictures after the first {MOST_SCANNED_PAGES}")
            self._pictures[content] = picture_text(content, label)
        return self._counted(self._pictures[content])

    def file(self, content: bytes, name: str, encoding: str | None = None) -> str:
        """Marked text with no pages, or an `InputError`."""
        self._files += 1
        check_limit(self._name, self._files, MOST_ATTACHMENTS, "attachments")
        return self._counted(self._read(content, name, encoding, self).removeprefix(PAGE).replace(PAGE, "\n"))

    def attachment(self, content: bytes, name: str, encoding: str | None = None) -> str:
        """One that cannot be read leaves its name and the cause in the text."""
        try:
            return f"Attachment: {name}\n{self.file(content, name, encoding)}"
        except InputError as error:
            check_limit(self._name, self._files, MOST_ATTACHMENTS, "attachments")
            check_characters(self._name, self._characters)
            return f"Attachment not read: {error}" + left_out(f"an attachment: {error}")

    def _counted(self, text: str) -> str:
        self._characters += len(text)
        check_characters(self._name, self._characters)
        return text
