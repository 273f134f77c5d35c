"""seqchunk from the workload's recipe, through its public API."""

import seqchunk
from benchmarks.loaders.plain import WholeSequences


def make(workload, workers, road="corpus", **settings):
    if workers is not None:
        settings["num_workers"] = workers
    if road == "corpus":
        return seqchunk.from_recipe(workload.recipe, **settings).build_iter
    settings = {**workload.iterator, "batches": [[key] for key in workload.table()], **settings}
    if road == "plain":
        return seqchunk.ChunkIterFactory(WholeSequences(workload), **settings).build_iter
    from seqchunk.espnet import ChunkIterFactory, CommonCollateFn

    data = {s: {"path": str(workload.scp(s)), "type": workload.kind} for s in workload.streams}
    corpus = seqchunk.Corpus(data)
    return ChunkIterFactory(corpus, collate_fn=CommonCollateFn(), **settings).build_iter
