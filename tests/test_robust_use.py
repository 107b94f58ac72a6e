"""limen in the settings where people run it: threads, forks, locked-down machines, other frames."""

import os
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from studies import study

import limen
from limen.errors import LimitError

KINDS = ["intercept", "slope", "nested", "ar1", "crossed", "field"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and rlimits")


def start(code, *arguments, **settings):
    """Run Python code in a process of its own, with two kernel threads."""
    paths = [str(Path(__file__).parent), str(Path(limen.__file__).parents[1])]
    defaults = {"LIMEN_NUM_THREADS": "2", "PYTHONPATH": os.pathsep.join(paths)}
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **defaults, **settings},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    with process:
        try:
            out, err = process.communicate(timeout=600)
        finally:
            process.kill()
    assert process.returncode == 0, err
    return out


def test_fits_in_several_threads_match_fits_alone(monkeypatch):
    monkeypatch.setenv("LIMEN_NUM_THREADS", "3")

    def analyse(kind):
        data, formula = study(kind, groups=60)
        fit = limen.fit(formula, data)
        return np.r_[fit.loglik, fit.parameters, fit.std_errors, fit.predict(target="specific")]

    alone = [analyse(kind) for kind in KINDS]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(analyse, np.repeat(KINDS, 2)))
    for i, result in enumerate(together):
        np.testing.assert_allclose(result, alone[i // 2], rtol=1e-10)


def test_one_fit_serves_several_threads():
    data, formula = study("crossed", groups=60)
    expected = limen.predictions(limen.fit(formula, data), data, target="specific")
    fit = limen.fit(formula, data)
    with ThreadPoolExecutor(4) as pool:
        for table in pool.map(lambda _: limen.predictions(fit, data, target="specific"), range(4)):
            pd.testing.assert_frame_equal(table, expected, rtol=1e-10)


@posix
def test_a_forked_child_fits_after_its_parent_used_threads():
    code = """
import multiprocessing, threading, limen
from studies import study

def loglik(kind):
    data, formula = study(kind, groups=5000 if kind == "intercept" else 60)
    return limen.fit(formula, data).loglik

before = [loglik("intercept"), loglik("crossed")]
assert threading.active_count() > 1
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(loglik, ["intercept", "crossed"]) == before)
"""
    assert finish(start(code)) == "True\n"


def test_a_later_process_loads_every_kernel_from_the_cache():
    code = """
import sys, limen
from numba.core import event
from studies import study

with event.install_recorder("numba:compile") as compiled:
    for kind in sys.argv[1:]:
        data, formula = study(kind)
        print(limen.fit(formula, data, "logit", progress=False).predict(target="specific").sum())
print(len(compiled.buffer))
"""
    first, later = (finish(start(code, *KINDS)).split() for _ in range(2))
    assert later == [*first[:-1], "0"]


def test_an_installation_with_nowhere_to_write_still_fits(tmp_path, ohio):
    package = tmp_path / "limen"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(limen.__file__).parent, package, ignore=ignored)
    # A file where each cache folder would go stops even root, which ignores permissions.
    for blocker in [tmp_path / "home", *(p.parent / "__pycache__" for p in package.rglob("*.py"))]:
        blocker.touch()
    ohio.to_csv(tmp_path / "ohio.csv")
    before = set(tmp_path.rglob("*"))
    code = """
import sys, limen
print(limen.__file__, limen.fit("resp ~ smoke", sys.argv[1]).predict({"smoke": [1]})[0], sep="\\n")
"""
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    process = start(code, tmp_path / "ohio.csv", PYTHONPATH=str(tmp_path), **folders)
    source, probability = finish(process).splitlines()
    assert Path(source).parent == package
    assert float(probability) == pytest.approx(ohio.resp[ohio.smoke == 1].mean(), abs=1e-6)
    assert set(tmp_path.rglob("*")) == before


def test_the_host_process_is_left_as_it_was(tmp_path):
    # The libraries are imported first: what importing them does is not limen's doing.
    code = """
import gc, locale, logging, os, random, signal, sys, threading, warnings
import formulaic, joblib, matplotlib.pyplot, numba, numpy as np, pandas as pd, threadpoolctl
import scipy.interpolate, scipy.optimize, scipy.spatial, scipy.special, scipy.stats
from numba.core import event
from studies import study

def state():
    return {
        "listeners": {kind: list(found) for kind, found in event._registered.items() if found},
        "numba": {k: repr(v) for k, v in vars(numba.config).items() if k.isupper()},
        "blas": {p["filepath"]: p["num_threads"] for p in threadpoolctl.threadpool_info()},
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "warnings": (list(warnings.filters), warnings.showwarning),
        "numpy": (np.geterr(), np.get_printoptions(), scipy.special.geterr()),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2:]),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "hooks": (sys.excepthook, threading.excepthook, list(logging.root.handlers)),
        "python": (sys.getrecursionlimit(), sys.getswitchinterval(), sys.stdout, sys.stderr),
        "process": (dict(os.environ), os.getcwd(), locale.setlocale(locale.LC_ALL)),
        "plots": (repr(matplotlib.rcParams), matplotlib.pyplot.get_fignums()),
    }

def own_function():
    namespace = {}
    exec("def twice(x): return abs(-x) + x", namespace)  # which has no module
    return numba.njit(namespace["twice"])(2.0)

own_function()
before = state()
import limen
for kind in sys.argv[2:]:
    data, formula = study(kind, groups=60)
    fit = limen.fit(formula, data)
    limen.avg_comparisons(fit)
    fit.save(sys.argv[1] + "/model.json")
    limen.load(sys.argv[1] + "/model.json").predict(data)
limen.report(limen.fit("y ~ x + (1 | g)", data), sys.argv[1] + "/report.html")
print(own_function(), [name for name, value in state().items() if value != before[name]])
"""
    assert finish(start(code, tmp_path, *KINDS, OPENBLAS_NUM_THREADS="2")) == "4.0 []\n"


@posix
@pytest.mark.parametrize(("kind", "groups"), [("ar1", 50_000), ("crossed", 50_000)])
def test_ctrl_c_stops_a_long_fit_and_leaves_limen_usable(kind, groups):
    # The delay is the main thread's processor time, which a busy machine does not stretch.
    code = """
import signal, sys, time, limen
from studies import study

signal.signal(signal.SIGINT, signal.default_int_handler)
small, formula = study(sys.argv[1], groups=60)
before = limen.fit(formula, small).loglik
large = study(sys.argv[1], groups=int(sys.argv[2]))[0]
try:
    print(flush=True)
    began = time.thread_time()
    while True:
        limen.fit(formula, large)
except KeyboardInterrupt:
    print(time.thread_time() - began, limen.fit(formula, small).loglik == before)
"""
    process = start(code, kind, groups)
    process.stdout.readline()
    began = time.monotonic()
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    waited = time.monotonic() - began
    worked, same = finish(process).split()
    assert float(worked) < waited + 2
    assert same == "True"


@pytest.mark.parametrize(
    ("formula", "options", "what"),
    [
        ("y ~ C(g % 1000) + (1 | g)", {}, "A design matrix of 30,000 rows"),
        ("y ~ C(g % 90) + (1 | g)", {}, "A fit of 30,000 rows and 90 columns"),
        ("y ~ x + exponential(east, north)", {"solver": "dense"}, "5,000 sites"),
    ],
)
def test_a_fit_too_large_for_the_memory_is_refused_before_it_allocates(
    monkeypatch, formula, options, what
):
    data = study(groups=5000)[0]
    monkeypatch.setenv("LIMEN_MEMORY_GB", "0.05")
    for measured in (False, True):  # the first pass may compile
        if measured:
            tracemalloc.start()
        with pytest.raises(LimitError, match=what):
            limen.fit(formula, data, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05e9


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_an_address_space_limit_gives_a_message_and_not_a_crash():
    code = """
import resource, numpy as np, limen

resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))
rng = np.random.default_rng(0)
data = {"y": rng.integers(2, size=400_000), "x": rng.integers(40_000, size=400_000)}
for formula in ["y ~ C(x % 1500)", "y ~ exponential(x % 200, x // 200)"]:
    try:
        limen.fit(formula, data, solver="dense" if "exp" in formula else "auto")
    except limen.LimenError as error:
        print(error)
"""
    design, field = finish(start(code, LIMEN_MEMORY_GB="")).splitlines()
    assert "400,000 rows by 1,500 columns" in design
    assert "sites needs about" in field and "the limit here is 4 GB" in field


def nullable(frame):
    return frame.convert_dtypes()


def arrow_backed(frame):
    pytest.importorskip("pyarrow")
    return frame.convert_dtypes(dtype_backend="pyarrow")


def categorical(frame):
    return frame.astype({name: "category" for name in ["id", "mother", "resp"] if name in frame})


def arrow(frame):
    return pytest.importorskip("pyarrow").Table.from_pandas(frame)


def arrow_dictionaries(frame):
    return arrow(categorical(frame))


def polars(frame):
    return pytest.importorskip("polars").from_arrow(arrow(frame))


def polars_categorical(frame):
    module = pytest.importorskip("polars")
    return polars(frame).with_columns(module.col("id", "mother").cast(module.Categorical))


@pytest.mark.parametrize(
    "convert",
    [nullable, arrow_backed, categorical, arrow, arrow_dictionaries, polars, polars_categorical],
)
@pytest.mark.filterwarnings("ignore:In the new data")
def test_every_kind_of_frame_gives_the_plain_result(ohio, convert):
    data = ohio.assign(
        id="child " + ohio.id.astype(str),
        mother=ohio.smoke.map({0: "never", 1: "smokes"}),
        resp=ohio.resp.astype(bool).astype(object),
    ).drop(columns="smoke")
    for row, column in enumerate(["age", "mother", "id", "resp"]):
        data[column] = data[column].mask(data.index == row, None)
    expected = limen.fit("resp ~ age + smoke + (1 | id)", ohio[4:])
    with pytest.warns(limen.LimenWarning, match="4 "):
        fit = limen.fit("resp ~ age + mother + (1 | id)", convert(data))
    assert fit.coefficients["term"].tolist() == ["Intercept", "age", "mother[T.smokes]"]
    np.testing.assert_allclose(fit.parameters, expected.parameters, atol=1e-5)
    for target in ["population", "specific"]:
        found = fit.predict(convert(data.drop(columns="resp")), target=target)
        assert np.isnan(found[:2]).all()
        np.testing.assert_allclose(found[4:], expected.predict(target=target), atol=1e-5)
