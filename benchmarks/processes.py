"""Every contender runs in a process of its own, so that none inherits another's heap."""

import logging
import multiprocessing
import re
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")


def start():
    multiprocessing.set_start_method("fork", force=True)  # the cheapest start for loader workers
    logging.disable(logging.WARNING)  # ESPnet would pay for a line about each short sequence
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores


def process():
    return ProcessPoolExecutor(1, CONTEXT, start)


def fresh(function, *args, **kwargs):
    with process() as pool:
        return pool.submit(function, *args, **kwargs).result()


def megabytes(field):
    """This process's resident memory: VmRSS is now, and VmHWM is the peak."""
    kibibytes = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return int(kibibytes) * 1024 / 1e6


class PrivateMemory:
    """Watches how far private memory rises. The kernel's own peak counts mapped files too."""

    def __init__(self):
        self._at_start = megabytes("RssAnon")
        self.peak = 0.0
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        while True:
            self.peak = max(self.peak, megabytes("RssAnon") - self._at_start)
            time.sleep(0.005)
