"""Workers that are not forked stay from one epoch to the next, but not past their parent."""

import json
import subprocess
import sys

import psutil
import pytest

SCRIPT = """
import json, multiprocessing, os, signal, time
from itertools import islice
import numpy as np
import seqchunk

class Data:
    value, lock = 1, None

    def __del__(self):
        open(f"dropped-{os.getpid()}-{self.value}", "w").close()

    def __len__(self):
        return 200

    def __getitem__(self, key):
        return {"x": np.full(4, self.value), "loader": os.getpid()}

def noting(chunk, rng):
    return chunk | {"transformer": os.getpid()}

def sticking(chunk, rng):
    if chunk["x"][0] > 4:
        os.mkdir("stuck")
        time.sleep(1000)
    return chunk

def stuck_epoch():
    corpus = seqchunk.Corpus.from_arrays({"a": {"x": np.arange(40)}})
    factory = new(corpus, transform=sticking, executor="process")
    batches = factory.build_iter(0)
    next(batches)
    while not os.path.exists("stuck"):
        time.sleep(0.01)
    os.rmdir("stuck")
    return factory, batches

def seen(batches):
    batches = [batch for _, batch in batches]
    pids = {int(batch[key][0]) for batch in batches for key in batch.keys() - {"x"}}
    return {"values": sorted({int(batch["x"].max()) for batch in batches}), "pids": sorted(pids)}

def children():
    return sorted(child.pid for child in multiprocessing.active_children())

def new(data, **settings):
    return seqchunk.ChunkIterFactory(data, 2, None, 4, 1, 2, num_workers=1, **settings)

if __name__ == "__main__":
    signal.alarm(120)
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(["seqchunk.factory"])
    data, report = Data(), {}
    factory = new(data, transform=noting, steps_per_epoch=3)
    report["first"] = seen(factory.build_iter(0))
    if not os.fork():
        multiprocessing.util._exit_function()  # as at the end of a program
        os._exit(0)
    os.wait()
    data.value = 2
    report["changed"] = seen(factory.build_iter(1))
    report["left early"] = seen(islice(factory.build_iter(2), 1))
    report["kept"] = children()
    victim = multiprocessing.active_children()[0]
    victim.kill(), victim.join()
    report["after a death"] = seen(factory.build_iter(3))
    data.value, data.lock = 3, multiprocessing.Value("i")
    report["with a lock"] = seen(factory.build_iter(4))
    del factory
    report["dropped"] = children()

    data.lock = None
    whole = seqchunk.SequenceIterFactory(data, [[0], [1]], num_workers=1)
    report["whole"] = [next(whole.build_iter(epoch))[1]["loader"].item() for epoch in (0, 1)]
    del whole

    factory, batches = stuck_epoch()
    batches.close()
    report["stuck"] = children()
    factory, batches = stuck_epoch()
    report["orphans"] = children()
    print(json.dumps(report), flush=True)
    time.sleep(1000)
"""


@pytest.mark.slow
def test_workers_are_kept_between_epochs_and_end_with_their_parent(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(SCRIPT)
    command = [sys.executable, script]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as program:
        family = []
        try:
            report = json.loads(program.stdout.readline())
            family = psutil.Process(program.pid).children(recursive=True)
            program.kill()
            # The pipe closes only when the last worker has gone too.
            program.communicate(timeout=60)
        finally:
            program.kill()
            for process in family:
                if process.is_running():
                    process.kill()
    pids = report["first"]["pids"]
    assert len(pids) == 2 and report["kept"] == pids
    assert report["first"]["values"] == [1]
    assert any((tmp_path / f"dropped-{pid}-1").exists() for pid in pids)
    assert report["changed"] == report["left early"] == {"values": [2], "pids": pids}
    assert len(set(report["after a death"]["pids"]) & set(pids)) == 1
    assert report["with a lock"]["values"] == [3]
    assert report["whole"][0] == report["whole"][1]
    assert report["dropped"] == report["stuck"] == []
    assert len(report["orphans"]) == 1
