"""What one start of the page leaves for the next, so that a tab which stayed open goes on."""

import secrets
from pathlib import Path

import pydantic

from fieldwise.core.atomic import replacing


class Bookmark(pydantic.BaseModel):
    port: int = 0
    token: str = pydantic.Field(default_factory=lambda: secrets.token_hex(16))
    checked: int = 0  # rows, when the command last ended

    @classmethod
    def load(cls, path: Path) -> "Bookmark":
        try:
            return cls.model_validate_json(path.read_bytes())
        except (OSError, pydantic.ValidationError):
            return cls()

    def save(self, path: Path, checked: int) -> None:
        """Only its owner can read the token."""
        self.checked = checked
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        with replacing(path) as draft:
            draft.write_text(self.model_dump_json())
