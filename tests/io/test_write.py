import os

import pandas as pd
import pytest

from limen.errors import LimenError
from limen.io import write_atomically


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")

    def fail(file):
        file.write(b"half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_atomically(path, fail)
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["out"])


@pytest.mark.skipif(os.name == "nt", reason="POSIX links and modes")
def test_links_and_modes_are_kept_and_inputs_protected(tmp_path):
    path, link = tmp_path / "data", tmp_path / "link"
    path.write_text("old")
    path.chmod(0o600)
    link.symlink_to(path)
    with pytest.raises(LimenError, match="overwrite an input"):
        write_atomically(link, b"new", inputs=[pd.DataFrame(), tmp_path / "absent", path])
    assert path.read_text() == "old"
    write_atomically(link, b"new")
    assert link.is_symlink() and path.read_text() == "new" and path.stat().st_mode & 0o777 == 0o600


def test_bad_destinations(tmp_path):
    with pytest.raises(LimenError, match="names a folder"):
        write_atomically(tmp_path, b"")
    with pytest.raises(LimenError, match="folder does not exist"):
        write_atomically(tmp_path / "no" / "out", b"")


def test_a_drive_whose_inodes_are_all_zero(tmp_path, monkeypatch):
    def stat(*arguments, real=os.stat, **options):
        mode, _, *rest = real(*arguments, **options)
        return os.stat_result([mode, 0, *rest])

    for name in "data", "out":
        (tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "stat", stat)
    write_atomically(tmp_path / "out", "new", inputs=[tmp_path / "data"])
    with pytest.raises(LimenError, match="overwrite an input"):
        write_atomically(f"{tmp_path}/./data", "new", inputs=[tmp_path / "data"])
    assert [(tmp_path / name).read_text() for name in ("data", "out")] == ["old", "new"]
