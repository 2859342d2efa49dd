import os

import pytest

from fieldwise.store.journal import open_journal


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_an_unfinished_run_is_for_its_owner_alone(tmp_path):
    with open_journal(tmp_path / "out.csv", restart=False) as journal:
        journal.record([(1, {"error": "a private text"})])
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
