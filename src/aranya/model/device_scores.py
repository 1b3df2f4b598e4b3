"""An ensemble's raw scores for a table on the GPU."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from aranya.cuda.arrays import DeviceArray
from aranya.data import expression as ex
from aranya.data.device_program import ColumnSource, Compiler, Program, Value
from aranya.model.device_trees import DeviceTrees
from aranya.model.ensemble import Ensemble
from aranya.model.terms import Offset

_TREES: WeakKeyDictionary[Ensemble, DeviceTrees] = WeakKeyDictionary()  # they stay on the GPU while the model lives


def sum_trees(program: Program, ensemble: Ensemble, features: ColumnSource, offset: DeviceArray | None) -> DeviceArray:
    """Run the program that makes the features. Return the raw scores, undivided and with a row for each output."""
    trees = _TREES.get(ensemble)
    if trees is None or trees.nodes.gpu is not program.gpu:
        trees = _TREES[ensemble] = DeviceTrees.of(program.gpu, ensemble)
    columns = [features(lane.feature) for lane in trees.lanes]
    sums = DeviceArray.empty(program.gpu, (ensemble.n_outputs, program.n_rows))
    terms = _terms_of(program, ensemble, features)
    for output, baseline in enumerate(ensemble.baseline.tolist()):
        score = program.constant(float(baseline))
        if offset is not None:
            score = program.add("add", score, program.load(offset[:, output % offset.shape[1]]))
        for term, value in zip(ensemble.terms, terms, strict=True):
            if term.output in (None, output):
                score = program.add("add", score, value)
        program.store(score, sums[output])
    program.run()
    trees.add(columns, sums)
    return sums


def raw_scores(program: Program, ensemble: Ensemble, sums: DeviceArray) -> Sequence[Value]:
    """Return what `Ensemble.raw` gives, from `sum_trees`."""
    scores = [program.load(sums[output]) for output in range(len(sums))]
    if ensemble.divisor == 1:
        return scores
    return [program.add("divide", score, program.constant(float(ensemble.divisor))) for score in scores]


def _terms_of(program: Program, ensemble: Ensemble, features: ColumnSource) -> list[Value]:
    compiler = Compiler(program, features, saturates=True)
    for term in ensemble.terms:
        if isinstance(term, Offset):  # the host has an error for these
            cell: ex.Values = ex.Columns((term.column,))
            program.needs_host_if(compiler.value(np.isnan(cell - cell)))
            if term.is_exposure:
                program.needs_host_if(compiler.value(cell < 0))
    return [compiler.value(term.expression()) for term in ensemble.terms]
