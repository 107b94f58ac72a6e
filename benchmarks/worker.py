"""The measured process: warms up, then does its task once for each line of standard input."""

import ctypes
import functools
import gc
import json
import pickle
import sys
import time
from dataclasses import replace
from pathlib import Path

from fitters import FITTERS, fit_limen


def analysis(task, model, frame, link):
    """One of limen's analyses, ready to call on a fit that is already made."""
    import limen

    name, options = task
    fit = limen.fit(model.formula(), frame, link=link, progress=False)
    # Each call gets a fit with an empty cache, as a user's first call does.
    return lambda **changes: getattr(limen, name)(replace(fit, derived={}), **options | changes)


def prepare(job, frame):
    model, link = job["model"], job["link"]
    if job["task"]:
        return analysis(job["task"], model, frame, link)
    return functools.partial(FITTERS[job["package"]], model, frame, link, **job["options"])


def answer(**message):
    print("\n@" + json.dumps(message), flush=True)


def main(folder):
    job = pickle.loads((folder / "job").read_bytes())
    small, frame = pickle.loads((folder / "frames").read_bytes())
    warm = prepare(job, small)
    warm(**{"n": 20} if job["task"] and "n" in job["task"][1] else {})
    if job["package"] == "limen" and job["model"].terms[0].kind in ("field", "space-time"):
        fit_limen(job["model"], small, job["link"], solver="sparse")  # large fields' kernels
    work = prepare(job, frame)
    gc.collect()
    # Return freed pages, or the fit would reuse them without their being counted.
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
    answer()
    for _ in sys.stdin:
        start = time.perf_counter()
        result = work()
        answer(seconds=time.perf_counter() - start, **({} if job["task"] else result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
