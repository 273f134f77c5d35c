"""A batch in which a read failed: finding the rows at fault, and filling it again."""

from functools import partial

import numpy as np

from seqchunk.batch.assembly import Assembler
from seqchunk.engine.extents import Output
from seqchunk.engine.outputs import Outputs
from seqchunk.engine.substitutes import Substitutes
from seqchunk.engine.windows import Window
from seqchunk.errors import DataError, Problem, ProblemKind, show
from seqchunk.plan.rows import Batches, Rows
from seqchunk.sources.source import read_frames


def mend(
    assembler: Assembler,
    rows: Rows,
    suspects: list[int],
    substitutes: Substitutes | None,
    outputs: Outputs,
) -> tuple[Window, dict[str, Output], list[Problem]]:
    """A window of just this batch, its arrays, and the problem of each row that was replaced.

    A row is at fault only if its own span cannot be read, whatever else was loaded with it. So
    the result does not depend on `memory`, the workers or the ranks.
    """
    order, problems = np.arange(len(rows)), []
    found: list[Rows] = []
    for row in suspects:
        if (error := _error_in(assembler, single := rows[row : row + 1])) is None:
            continue
        if substitutes is None or error.problem is None:
            raise error
        order[row] = len(rows) + len(found)
        found.append(substitutes.find(single, partial(_error_in, assembler), error))
        problems.append(error.problem)
    rows = Rows.join([rows, *found])[order]
    window = Window.unshared(assembler, _one_batch(rows), {})
    for load in window.loads:
        load.run()
    [arrays], parts = window.allocate(range(1), outputs)
    for table, first, stop, out in parts:
        table.execute(first, stop, out)
    if failed := window.lacking(range(1)) + window.failed(range(1)):
        ids = assembler.ids_of(window.rows[np.array(failed)])
        text = f"reading {show(ids)} fails in a batch, but not always: check the storage"
        error = _error_in(assembler, rows[failed[0] : failed[0] + 1])
        raise error or DataError.of(Problem(ProblemKind.MACHINE, text))
    return window, arrays, problems


def _error_in(assembler: Assembler, row: Rows) -> DataError | None:
    """What is wrong with this row's data. A fault of the machine is raised."""
    for name, span in assembler.locate(_one_batch(row)).items():
        (own_id,) = assembler.ids_in(name, row)
        item, start, count = int(span.item[0]), int(span.start[0]), int(span.count[0])
        try:
            read_frames(assembler.source(name), item, start, count, own_id, name)
        except DataError as error:
            if error.problem is None or not error.problem.is_bad_data:
                raise
            return error
    return None


def _one_batch(rows: Rows) -> Batches:
    return Batches(rows, np.array([0, len(rows)]))
