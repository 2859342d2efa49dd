"""A file that is replaced stays as private as it was, and stays where it is."""

import os
import stat
from pathlib import Path

import pytest
from support import tickets
from support.labelling import answer, saved, session_for

from fieldwise.core.atomic import replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="modes and groups are POSIX's")
ANSWERS = ['{"queue": "billing",', '{"town": "Køge"}']


def old_file(name, mode=0o600):
    (path := Path(name)).write_text("old")
    path.chmod(mode)
    return path


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".xlsx", ".parquet"])
def test_run_writes_through_a_link_and_keeps_the_mode(command, suffix):
    Path("texts.csv").write_text("text\nFrom Køge.\n", "utf-8")
    (link := Path(f"link{suffix}")).symlink_to(target := old_file(f"target{suffix}"))
    arguments = "schema.json", "texts.csv", "-o", link, "--overwrite", "--embedder", "none"
    assert command("run", *arguments, answers=ANSWERS)[0] == 0
    assert (link.is_symlink(), mode_of(target), target.read_bytes() == b"old") == (True, 0o600, False)


def test_fit_keeps_the_mode(command):
    Path("queue.yaml").write_text("queue: [billing, tech]")
    Path("labels.csv").write_text("text,queue\n" + "".join(f"bill {n},billing\ncrash {n},tech\n" for n in range(10)))
    arguments = "queue.yaml", "labels.csv", "-o", (task := Path("queue.task")), "--embedder", "none"
    assert command("fit", *arguments, answers=ANSWERS)[0] == 0
    task.chmod(0o600)
    before = task.stat().st_ino
    assert command("fit", *arguments, answers=ANSWERS)[0] == 0
    assert (mode_of(task), task.stat().st_ino == before) == (0o600, False)


def test_the_labelling_page_keeps_the_mode(tmp_path):
    with session_for(tickets.schema("queue"), tickets.rows(5)[0], path := tmp_path / "labels.csv") as session:
        answer(session, session.row("a"))
        path.chmod(0o600)
        answer(session, session.row("a"))
    assert (mode_of(path), len(saved(path))) == (0o600, 2)


def test_a_draft_is_private_until_it_takes_the_files_place(tmp_path):
    with replacing(path := old_file(tmp_path / "shared.csv", 0o664)) as draft:
        assert mode_of(draft) == 0o600
    assert mode_of(path) == 0o664


@pytest.mark.parametrize("is_member", [True, False])
def test_no_other_group_gets_the_rights_of_the_files_own(tmp_path, monkeypatch, is_member):
    def refuse(*arguments):
        raise PermissionError

    path = old_file(tmp_path / "team.csv", 0o640)
    first = path.stat().st_gid
    if (team := next((g for g in ([4321] if os.geteuid() == 0 else os.getgroups()) if g != first), None)) is None:
        pytest.skip("this user is in one group only")
    os.chown(path, -1, team)
    if not is_member:
        monkeypatch.setattr(os, "chown", refuse)
    with replacing(path) as draft:
        draft.write_text("new")
    assert (path.stat().st_gid, mode_of(path)) == ((team, 0o640) if is_member else (first, 0o600))
