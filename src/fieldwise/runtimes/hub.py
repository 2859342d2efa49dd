"""The Hugging Face hub and its cache. Only `download` and `asked_digest` use the network."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from fieldwise.core.errors import ModelError
from fieldwise.runtimes.checks import first_line
from fieldwise.runtimes.checksums import file_digest


def downloaded(name: str, revision: str | None, file_names: Sequence[str]) -> Path | None:
    """The snapshot's folder, if it holds all of these."""
    from huggingface_hub import try_to_load_from_cache

    try:
        found = [try_to_load_from_cache(name, file_name, revision=revision) for file_name in file_names]
    except ValueError:
        return None
    if not all(isinstance(path, str) for path in found):
        return None
    return Path(str(found[0])).parents[file_names[0].count("/")]


def listing(name: str, commit: str) -> set[str] | None:
    """The names of all files in the commit, where an earlier download noted them."""
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        return {file.path for file in get_cached_repo_tree(name, revision=commit)}
    except (errors.CachedRepoTreeNotFoundError, ValueError):
        return None


def download(name: str, revision: str | None, file_names: Sequence[str]) -> Path:
    """Those of the files that the repository has. With no network, the snapshot that is on disk, if any."""
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(file_names)))
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and OSError
        causes = (error, error.__cause__)
        if any(isinstance(cause, errors.GatedRepoError) for cause in causes):
            raise ModelError(
                f"{name} is a gated model; accept its terms on its Hugging Face page, "
                "then run `hf auth login` or set HF_TOKEN"
            ) from error
        remedy = "check the name and the connection"
        if any(isinstance(cause, errors.RepositoryNotFoundError) for cause in causes):
            remedy = "check the name, log in with `hf auth login` if it is private"
        raise ModelError(f"cannot download {name} ({first_line(error)}); {remedy}, or name a local folder") from error


def cached_digest(path: Path) -> str | None:
    """The cache keeps a large file under its SHA-256, so it need not be read."""
    if not path.is_file():
        return None
    return blob if re.fullmatch("[0-9a-f]{64}", blob := path.resolve().name) else file_digest(path)


def asked_digest(name: str, commit: str, file_name: str) -> str | None:
    """A large file's SHA-256, without downloading it."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        etag = get_hf_file_metadata(hf_hub_url(name, file_name, revision=commit)).etag
    except Exception:  # as in `download`
        return None
    return etag if re.fullmatch("[0-9a-f]{64}", etag or "") else None


def commit_of(path: Path) -> str | None:
    """The commit that a local file is from: it lies in a snapshot, or is as `hf download --local-dir` left it."""
    if path.parent.parent.name == "snapshots":
        return path.parent.name
    note = path.parent / ".cache" / "huggingface" / "download" / f"{path.name}.metadata"
    commit, etag, *_ = [*(note.read_text().split() if note.is_file() else []), "", ""]
    if len(etag) == 40:  # Git's name for a small file
        content = b"blob %d\0" % path.stat().st_size + path.read_bytes()
        return commit if hashlib.sha1(content, usedforsecurity=False).hexdigest() == etag else None
    return commit if etag and file_digest(path) == etag else None
