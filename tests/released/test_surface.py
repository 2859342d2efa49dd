import runpy
from pathlib import Path


def test_no_released_name_signature_flag_or_route_has_gone():
    """surface.txt only ever grows: at a release, add the lines that surface.py prints."""
    present = runpy.run_path(str(Path(__file__).with_name("surface.py")))["surface"]()
    released = Path(__file__).with_name("surface.txt").read_text().splitlines()
    assert len(released) > 400
    assert sorted(set(released) - set(present)) == []
