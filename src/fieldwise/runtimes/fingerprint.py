"""Tells whether two models have the same content, whatever their names, folders and commits."""

import os
import re
from contextlib import suppress
from pathlib import Path

from fieldwise.core.errors import ModelError
from fieldwise.runtimes import hub
from fieldwise.runtimes.checkpoint import (
    Checkpoint,
    find_checkpoint,
    find_gguf,
    folder_revision,
    gguf_parts,
    names_gguf,
)
from fieldwise.runtimes.checksums import combined, file_digest

# Beside the weights, these decide the answers. A GGUF file holds its own.
_SETTINGS = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


def fingerprint(name: str, revision: str, *, ask_hub: bool = False) -> str | None:
    """A digest of a model's content. None where that revision's files are out of reach."""
    with suppress(ModelError, OSError):
        if os.path.exists(os.path.expanduser(name)):
            found = (find_gguf if names_gguf(name) else find_checkpoint)(name)
            files = _files(name, revision) if found.revision == revision else []
            return _combined([file_digest(file) for file in files])
        if re.fullmatch("[0-9a-f]{40}", revision) and re.fullmatch(r"\w[\w.-]*/[\w.-]+(:.+)?", name):
            return _combined(_hub_digests(name, revision, ask_hub))
    return None


def same_weights(stored_name: str, stored_revision: str, stored_print: str | None, name: str, revision: str) -> bool:
    """Whether the model at hand is the one that a task stored. Where its fingerprint is no help, one is sought."""
    if revision == stored_revision:
        return True
    if stored_print and stored_print == fingerprint(name, revision, ask_hub=True):
        return True
    if _would_be(stored_name, stored_revision, name, revision):
        return True
    sought = fingerprint(stored_name, stored_revision) or fingerprint(stored_name, stored_revision, ask_hub=True)
    return sought is not None and sought == fingerprint(name, revision, ask_hub=True)


def _would_be(stored_name: str, stored_revision: str, name: str, revision: str) -> bool:
    """Whether these files came from the stored commit, or would have the stored revision under the stored name."""
    with suppress(ModelError, OSError):
        if not fingerprint(name, revision):  # nothing is downloaded to find out
            return False
        files = _files(name, revision)
        if {hub.commit_of(file) for file in files} == {stored_revision}:
            return True
        if not names_gguf(name):
            return folder_revision(files[0].parent) == stored_revision
        names = gguf_parts(Path(stored_name).name)
        return combined(zip(names, map(file_digest, files), strict=False)) == stored_revision
    return False


def _files(name: str, revision: str) -> list[Path]:
    if names_gguf(name):
        first = find_gguf(name, revision).path
        return [first.with_name(part) for part in gguf_parts(first.name)]
    checkpoint = find_checkpoint(name, revision)
    return [checkpoint.folder / file_name for file_name in _file_names(checkpoint)]


def _file_names(checkpoint: Checkpoint) -> list[str]:
    return [*(own for own in _SETTINGS if (checkpoint.folder / own).is_file()), *checkpoint.weight_names()]


def _hub_digests(name: str, commit: str, ask_hub: bool) -> list[str | None]:
    repository, _, gguf_name = name.partition(":")
    folder = hub.downloaded(repository, commit, gguf_parts(gguf_name) if gguf_name else ["config.json"])
    if ask_hub and not gguf_name:
        folder = find_checkpoint(repository, commit).folder
    if gguf_name:
        names = gguf_parts(gguf_name)
    else:
        names = _file_names(Checkpoint(name, commit, folder, is_local=False)) if folder else []
    return [
        (hub.cached_digest(folder / own) if folder else None)
        or (hub.asked_digest(repository, commit, own) if ask_hub else None)
        for own in names
    ]


def _combined(digests: list[str | None]) -> str | None:
    known = [("", digest) for digest in digests if digest]
    return combined(known) if known and len(known) == len(digests) else None
