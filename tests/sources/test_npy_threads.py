"""npy headers are parsed in several threads."""

import gc
import time

import numpy as np

from seqchunk import Corpus


def test_npy_headers_are_parsed_while_finalizers_switch_threads(tmp_path):
    for number in range(300):
        np.save(tmp_path / f"{number}.npy", np.zeros(number + 1))

    def switch(phase, info):
        time.sleep(1e-5)

    thresholds = gc.get_threshold()
    gc.callbacks.append(switch)
    gc.set_threshold(5)
    try:
        assert len(Corpus({"x": tmp_path})) == 300
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(switch)
