"""The kernels' cache, and their bounds checks."""

import errno
import importlib
import os
import subprocess
import sys

import numba
import pytest
from numba.core import caching

import limen
from limen._numerics import compile as compiling
from limen._numerics import progress

FILES = {
    "constants": "SCALE = 2.0\nUNUSED = 1\ndef unrelated(): return 1",
    "tables": "import numpy as np\nTABLE = np.zeros(5000)\nTABLE[2500] = 1.0",
    "callee": """
from limen._numerics.compile import routine
from .constants import SCALE
@routine
def scaled(x): return SCALE * x
""",
    "caller": """
from limen._numerics.compile import kernel
from limen.example import callee, tables
@kernel
def work(x): return callee.scaled(x) + tables.TABLE[2500]
""",
}


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Import a small kernel afresh, as a new process would, after editing its sources."""
    (tmp_path / "example").mkdir()
    monkeypatch.setattr(limen, "__path__", [*limen.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def forget():
        vars(limen).pop("example", None)
        for name in [name for name in sys.modules if name.startswith("limen.example")]:
            del sys.modules[name]

    def load(old="", new=""):
        forget()
        for name, text in FILES.items():
            path, text = tmp_path / "example" / f"{name}.py", text.replace(old, new)
            if not path.exists() or path.read_text() != text:
                path.write_text(text)
        importlib.invalidate_caches()
        return importlib.import_module("limen.example.caller").work

    yield load
    forget()


def run(work):
    """The kernel's answer, and whether it had to be compiled."""
    return work(3.0), bool(work.stats.cache_misses)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("SCALE = 2.0", "SCALE = 3.0", (10.0, True)),
        ("SCALE * x", "SCALE + x", (6.0, True)),
        ("[2500] = 1.0", "[2500] = 5.0", (11.0, True)),
        ("UNUSED = 1", "UNUSED = 2", (7.0, False)),
        ("return 1", "return 2", (7.0, False)),
    ],
)
def test_a_kernel_is_compiled_again_only_if_what_it_uses_changed(example, old, new, expected):
    assert run(example()) == (7.0, True)
    assert run(example(old, new)) == expected


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: data[::-1],
    "a hole": lambda data: data[: len(data) // 2] + bytes(64) + data[len(data) // 2 + 64 :],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_mended(example, tmp_path, suffix, damage):
    run(example())
    [path] = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [run(example()), run(example())] == [(7.0, True), (7.0, False)]


def test_a_failed_write_neither_stops_the_run_nor_revives_older_code(example, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    run(example())
    edit = "+ tables", "- tables"
    with monkeypatch.context() as patch:
        patch.setattr(caching.IndexDataCacheFile, "_save_data", full)
        assert run(example(*edit)) == (5.0, True)
    assert [run(example(*edit)), run(example(*edit))] == [(5.0, True), (5.0, False)]


def test_compiling_is_announced_and_loading_is_not(example, capsys):
    for notices in (1, 0):
        with progress.showing():
            run(example())
        assert capsys.readouterr().err.count("compiling for this machine") == notices


def test_an_intrinsic_counts_in_the_digest_through_its_helpers(monkeypatch):
    from limen._numerics import addressing
    from limen._numerics.sparse.rows_loops import gather

    before = compiling.digest(gather.py_func)
    monkeypatch.setattr(addressing, "_fits", addressing._start)
    assert compiling.digest(gather.py_func) != before


PROBE = """
import sys, numpy as np
from limen._numerics.addressing import item, load, load_edge, put, store, store_edge
from limen._numerics.compile import kernel, routine
from limen._numerics.lanes import lane_sum, splat
from limen._numerics.sparse.tiles import transpose

@routine
def touch(way, x, at):
    if way == 0: return item(x, at)
    if way == 1: put(x, at, 1.0)
    if way == 2: return lane_sum(load(x, at))
    if way == 3: store(x, at, splat(1.0))
    if way == 4: return lane_sum(load_edge(x, at))
    if way == 5: store_edge(x, at, splat(1.0))
    if way == 6: transpose(x, at, x, 0)
    return 0.0

@kernel
def probe(way, x, at):
    return touch(way, x, at)

x = np.zeros(300)[100:164]  # so that an unchecked overrun harms nothing
for way in range(7):
    refused = []
    for at in (-1, 0, 1, 56, 57, 63, 64):
        try:
            probe(way, x, at)
        except IndexError:
            refused.append(at)
    print(*refused)
"""


def test_an_overrun_is_caught_when_bounds_are_checked_even_after_an_unchecked_run(tmp_path):
    (tmp_path / "probe.py").write_text(PROBE)

    def refusals(checked):
        settings = {
            "NUMBA_BOUNDSCHECK": checked,
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        command = [sys.executable, tmp_path / "probe.py"]
        return subprocess.check_output(command, env=os.environ | settings, text=True).splitlines()

    assert refusals("0") == [""] * 7
    expected = [*["-1 64"] * 2, *["-1 57 63 64"] * 2, *["-1"] * 2, "-1 1 56 57 63 64"]
    assert refusals("1") == expected
