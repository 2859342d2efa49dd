"""`fieldwise models`."""

import json
import shutil
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from fieldwise.cli import common
from fieldwise.core.errors import InputError
from fieldwise.core.runtime import DEFAULT_EMBEDDER, DEFAULT_MODEL

# What each is for, and the bytes that it takes to download.
_RECOMMENDED = {
    "HuggingFaceTB/SmolLM3-3B": ("the most accurate", 6_200_000_000),
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": ("the small choice", 3_400_000_000),
    "ibm-granite/granite-3.3-2b-instruct": ("between the two in size", 5_100_000_000),
    DEFAULT_EMBEDDER: ("the embedder", 90_000_000),
}


@dataclass(slots=True)
class _Stored:
    download: Any = None  # what would delete it from Hugging Face's cache, which other programs share
    conversions: list[Path] = field(default_factory=list)

    def sizes(self) -> tuple[int, int]:
        files = (path for folder in self.conversions for path in folder.rglob("*") if path.is_file())
        return self.download.expected_freed_size if self.download else 0, sum(path.stat().st_size for path in files)


def models(
    remove: Annotated[
        str | None, typer.Option(metavar="NAME", help="Delete this model's download and its conversions.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Delete a download without asking.")] = False,
    as_json: common.JsonOption = False,
) -> None:
    """List the models that are recommended and those on disk, with their sizes."""
    stored = _on_disk()
    if remove is not None:
        return _remove(remove, stored, is_confirmed=yes)
    rows = []
    for name in dict.fromkeys([*_RECOMMENDED, *sorted(stored)]):
        note, size = _RECOMMENDED.get(name, (None, None))
        downloaded, converted = stored.get(name, _Stored()).sizes()
        sizes = {"download_bytes": size, "downloaded_bytes": downloaded, "converted_bytes": converted}
        rows.append({"name": name, "default": name == DEFAULT_MODEL, "recommended": note, **sizes})
    if as_json or not sys.stdout.isatty():
        print(json.dumps(rows, ensure_ascii=False))
    else:
        _print_table(rows)
    return None


def _on_disk() -> dict[str, _Stored]:
    from huggingface_hub import constants, scan_cache_dir

    from fieldwise.runtimes.checkpoint import conversions_folder

    stored = {}
    if Path(constants.HF_HUB_CACHE).is_dir():
        cache = scan_cache_dir(constants.HF_HUB_CACHE)
        for model in (repository for repository in cache.repos if repository.repo_type == "model"):
            alone = replace(cache, repos=frozenset([model]))  # a fork has the same commits
            stored[model.repo_id] = _Stored(alone.delete_revisions(*(each.commit_hash for each in model.revisions)))
    for folder in conversions_folder().glob("*--*--*/"):
        label, revision, _ = folder.name.rsplit("--", 2)
        name = f"local:{revision[:12]}" if label == "local" else label.replace("--", "/")
        stored.setdefault(name, _Stored()).conversions.append(folder)
    return stored


def _remove(name: str, stored: dict[str, _Stored], *, is_confirmed: bool) -> None:
    """A checkpoint in the user's own folder loses only its conversions."""
    from rich.filesize import decimal

    from fieldwise.runtimes.checkpoint import find_checkpoint

    key = name
    if name not in stored and (Path(name).expanduser() / "config.json").is_file():
        key = f"local:{find_checkpoint(name).revision[:12]}"
    if key not in stored:
        raise InputError(f"nothing is stored for {name}; `fieldwise models` lists the names")
    kept = stored[key]
    if kept.download and not is_confirmed:
        shared = f"{name} is in Hugging Face's cache, where other programs may use it"
        if sys.stdin is None or not sys.stdin.isatty():
            raise InputError(f"{shared}; add --yes to delete it")
        typer.confirm(f"{shared}. Delete it?", abort=True, err=True)
    freed = sum(kept.sizes())
    for folder in kept.conversions:
        # Renamed first, since a folder under a conversion's name is taken to be whole.
        shutil.rmtree(folder.rename(folder.with_name(f"{folder.name}.removed")))
    if kept.download:
        kept.download.execute()
    print(f"Removed {name}, which frees {decimal(freed)}.")


def _print_table(rows: list[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.filesize import decimal

    from fieldwise.cli.tables import plain_table, printable

    table = plain_table("model", "recommended as")
    table.columns[0].overflow = "fold"  # a name is there to be copied
    for title in ("download", "on disk"):
        table.add_column(title, justify="right", no_wrap=True)
    for row in rows:
        note = ", ".join(filter(None, ["the default" if row["default"] else None, row["recommended"]]))
        sizes = row["download_bytes"], row["downloaded_bytes"] + row["converted_bytes"]
        table.add_row(printable(row["name"]), note, *(decimal(size) if size else "" for size in sizes))
    Console(highlight=False).print(table)
