"""The Hugging Face hub and its cache. Only the downloads and `asked_digest` use the network."""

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


def lacks(snapshot: Path, name: str, file_name: str) -> bool:
    """Whether the commit is known not to have the file, from a download of ours or a listing by another tool."""
    from huggingface_hub import errors, get_cached_repo_tree

    if _absence(snapshot, file_name).exists():
        return True
    try:
        return all(file.path != file_name for file in get_cached_repo_tree(name, revision=snapshot.name))
    except (errors.CachedRepoTreeNotFoundError, ValueError):
        return False


def _absence(snapshot: Path, file_name: str) -> Path:
    """Where the hub's client notes it too, but only if the server's refusal names the commit."""
    return snapshot.parents[1] / ".no_exist" / snapshot.name / file_name


def download(name: str, revision: str | None, file_names: Sequence[str]) -> Path:
    """The first file, which must exist, and those of the others that its commit has. Gives the snapshot's folder.

    Each is fetched by name, since mirrors and proxies often serve files and no listing.
    """
    first = _fetch(name, revision, file_names[0])
    if first is None:
        raise ModelError(
            f"{name} has no {file_names[0]}; check the name and the revision, or name a local folder. "
            "A GGUF file is named as owner/repository:file.gguf"
        )
    snapshot = first.parents[file_names[0].count("/")]
    download_more(name, snapshot, file_names[1:])
    return snapshot


def download_more(name: str, snapshot: Path, file_names: Sequence[str]) -> None:
    """Those of the files that the snapshot's commit has."""
    for file_name in file_names:
        is_settled = (snapshot / file_name).is_file() or lacks(snapshot, name, file_name)
        if not is_settled and _fetch(name, snapshot.name, file_name) is None:
            _absence(snapshot, file_name).parent.mkdir(parents=True, exist_ok=True)
            _absence(snapshot, file_name).touch()


def _fetch(name: str, revision: str | None, file_name: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file_name, revision=revision))
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and OSError
        causes = (error, error.__cause__)
        if any(isinstance(cause, errors.GatedRepoError) for cause in causes):
            raise ModelError(
                f"{name} is a gated model; accept its terms on its Hugging Face page, "
                "then run `hf auth login` or set HF_TOKEN"
            ) from error
        if any(isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == 404 for cause in causes):
            return None
        remedy = "check the name and the connection"
        if any(isinstance(cause, errors.RepositoryNotFoundError) for cause in causes):
            remedy = "check the name, log in with `hf auth login` if it is private"
        raise ModelError(f"cannot download {name} ({first_line(error)}); {remedy}, or name a local folder") from error


def cached_digest(path: Path) -> str | None:
    """The cache keeps a large file under its SHA-256, so it need not be read.

    That name may link on to a shared blob, which is named by another hash: Xet's.
    """
    if not path.is_file():
        return None
    blob = path.readlink().name if path.is_symlink() else ""
    return blob if re.fullmatch("[0-9a-f]{64}", blob) else file_digest(path)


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
