"""Time one epoch, and let contenders take turns at it."""

import gc
from contextlib import ExitStack
from functools import cache, partial
from statistics import fmean, median
from time import perf_counter

from benchmarks import loaders
from benchmarks.processes import process
from seqchunk._util.memo import Memo

# Lhotse needs many seconds for some epochs. It delivers evenly, so a part tells its rate.
PATIENCE = {"lhotse": 0.7, "spans": 1.0}
STILL_IN_THE_RACE = 0.85


@cache
def warm_up(name, workload):
    """Lazy imports, lengths and manifests are paid for here, once in each process."""
    if name != "espnet":  # it has none of these, and its first batch is slow
        next(loaders.make(name, workload, 0)(0))


def ready(name, workload, workers, number, warm=True, **options):
    """A new loader that has run the epochs before `number`."""
    if warm:
        warm_up(name, workload)
    build_iter = loaders.make(name, workload, workers, **options)
    for earlier in range(1, number):
        for _ in build_iter(earlier):
            pass
    return build_iter


def forget_packets():
    """Lists of packets outlive a factory, and a first epoch must pay for them. So all memos go."""
    for candidate in gc.get_objects():
        if type(candidate) is Memo:
            candidate.clear()


def epoch(name, workload, workers=None, number=1, before=None, **options):
    """From `build_iter` to the last batch. The rate is in GB/s of output.

    An epoch cut short is rated from its first batch on, so its start costs it nothing.
    """
    build_iter = ready(name, workload, workers, number, **options)
    if before:
        before()
    streams, patience = workload.streams, PATIENCE.get(name, float("inf"))
    sizes, times, names, whole = [], [], [], True
    gc.collect()
    start = perf_counter()
    for ids, batch in build_iter(number):
        times.append(perf_counter() - start)
        sizes.append(sum(batch[stream].nbytes for stream in streams))
        names.append(ids)
        # Workers deliver in turn, so several turns are needed for a steady rate.
        if times[-1] - times[0] > patience and len(times) > 2 * (workers or 0):
            whole = False
            break
    seconds = perf_counter() - start
    rate = sum(sizes) / seconds if whole else sum(sizes[1:]) / (times[-1] - times[0])
    return {
        "rate": rate / 1e9,
        "seconds": seconds,
        "first": times[0],
        "steps": len(times),
        "mixing": fmean(len(set(ids)) for ids in names),
        "workers": workers,
        "whole": whole,
        "options": options,
    }


def holds(seconds):
    """A training step that holds the GIL."""
    end = perf_counter() + seconds
    while perf_counter() < end:
        pass


def waiting(batches, step, patience):
    """Per cent of the time after the first batch that is spent outside the step."""
    next(batches)
    busy, start = 0.0, perf_counter()
    for _ in batches:
        begun = perf_counter()
        step()
        ended = perf_counter()
        busy += ended - begun
        if ended - start > patience:
            break
    return 100 * (1 - busy / (ended - start))


def variants(name, workload, workers, **options):
    """seqchunk runs with its defaults; a peer gets to try each worker count."""
    counts = [None] if name == "seqchunk" else workers
    calls = [partial(epoch, name, workload, count, **options) for count in counts]
    if name == "espnet" and 0 in counts:  # it copies with torch, which one thread may do faster
        calls.append(partial(epoch, name, workload, 0, threads=1, **options))
    return calls


def race(entries, rounds):
    """For each entry, the medians of its fastest variant, with that variant's runs.

    `entries` maps a name to callables that return a run. All take a turn in each round, and a
    variant that falls clearly behind its entry's best is not run again.
    """
    runs = {name: {call: [] for call in calls} for name, calls in entries.items()}
    with ExitStack() as stack:
        pools = {name: stack.enter_context(process()) for name in entries}
        for _ in range(rounds):
            for name, field in runs.items():
                for call, done in field.items():
                    done.append(pools[name].submit(call).result())
                best = {call: max(run["rate"] for run in done) for call, done in field.items()}
                bar = STILL_IN_THE_RACE * max(best.values())
                runs[name] = {call: done for call, done in field.items() if best[call] >= bar}
    return {
        name: max(map(medians, field.values()), key=lambda result: result["rate"])
        for name, field in runs.items()
    }


def medians(runs):
    figures = {k: median(run[k] for run in runs) for k, v in runs[0].items() if type(v) is float}
    return {**runs[0], **figures, "runs": runs}
