"""Timing and peak memory."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

MOST_REPEATS = 9


def timed(function, *args):
    """The function's result, and the seconds that it took."""
    start = time.perf_counter()
    result = function(*args)
    return result, time.perf_counter() - start


def peak_memory(function, *args):
    """Run a module-level function in a fresh process. Returns its result and the peak bytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, args).result()


def peak_so_far() -> int:
    """This process's peak resident bytes."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's getrusage would include the peak of the parent that started this process.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmHWM"].split()[0])


def _with_peak(function, args):
    return function(*args), peak_so_far()


def best_of(run, least_runs=1, budget_seconds=2.5):
    """`run()` gives a result and its seconds. Repeat it while time lasts, and keep the least."""
    times = []
    while _goes_on(len(times), least_runs, sum(times), budget_seconds):
        result = None  # Two would count towards the peak memory.
        result, seconds = run()
        times.append(seconds)
    return result, min(times)


def in_turns(runs, least_rounds=1, budget_seconds=3.0):
    """The least seconds of each run. They take turns, so that a slow spell falls on all."""
    rounds = []
    while _goes_on(len(rounds), least_rounds, sum(map(sum, rounds)), budget_seconds):
        rounds.append([run()[1] for run in runs])
    return [min(times) for times in zip(*rounds, strict=True)]


def _goes_on(n_done, least, seconds, budget_seconds):
    return n_done < least or (n_done < MOST_REPEATS and seconds < budget_seconds)


def rounded(number: float, digits: int = 3) -> float:
    return float(f"{number:.{digits}g}")
