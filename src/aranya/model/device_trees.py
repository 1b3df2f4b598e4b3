"""An ensemble's trees, laid out for the GPU. `AddTrees` in `cpp/cuda/kernels/array_tasks.hpp` describes the layout."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aranya import _core
from aranya.cuda.arrays import DeviceArray
from aranya.data.device_program import NeedsHostError
from aranya.model.ensemble import Ensemble
from aranya.model.stack import TreeStack

_MISSING_GOES_LEFT, _MISSING_GOES_RIGHT, _IN_BITS, _IN_LIST = range(4)
_MOST_KEYS = 2**30
_STAGE_TREES, _STAGE_NODES = _core.DEVICE_STAGE


class Lane(NamedTuple):
    """A feature as splits on numbers read it, or as splits on levels do."""

    feature: int
    first_edge: int
    n_edges: int
    holds_levels: bool


@dataclass(frozen=True, eq=False)
class DeviceTrees:
    lanes: list[Lane]  # the most used first, since only so many fit in shared memory
    lane_bits: int
    stages: DeviceArray
    nodes: DeviceArray
    edges: DeviceArray
    sets: DeviceArray
    values: DeviceArray  # already weighted

    @classmethod
    def of(cls, gpu: _core.Device, ensemble: Ensemble) -> "DeviceTrees":
        if ensemble.trees.width == 1 and ensemble.n_outputs > 1:  # each output's trees stay in their order
            ensemble = ensemble.take(ensemble.outputs.argsort(kind="stable"))
        trees = ensemble.trees
        lanes, lane_of_split, edges, tests, sets = _tests_of(trees)
        lane_bits = max(0, len(lanes) - 1).bit_length()
        if (
            lane_bits + int(trees.sizes.max()).bit_length() > 32
            or max(len(trees.left), len(sets), len(edges)) >= _MOST_KEYS
        ):
            raise NeedsHostError
        nodes = _nodes_of(trees, tests, lane_of_split, lane_bits)
        values = ensemble.weights.repeat(trees.sizes.astype(np.intp) // 2 + 1)[:, None] * trees.value
        arrays = (_stages_of(trees.sizes.tolist(), ensemble.outputs.tolist()), nodes, edges, sets, values)
        return cls(lanes, lane_bits, *(DeviceArray.of(gpu, np.ascontiguousarray(array)) for array in arrays))

    def add(self, columns: list[DeviceArray], raw: DeviceArray) -> None:
        """Add the trees to raw scores with a row for each output. `columns` has each lane's feature."""
        assert all(column.shape == raw.shape[1:] for column in columns)
        lanes = [(column.cells, *lane[1:]) for column, lane in zip(columns, self.lanes, strict=True)]
        raw.gpu.add_trees(self, lanes, raw)


def _tests_of(trees: TreeStack) -> tuple[list[Lane], np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the lanes, each split's lane, the lanes' edges, each split's test, and the words of the sets."""
    n_levels = trees.category_counts.astype(np.intp)
    by_levels = n_levels > 0
    kinds, kind_of_split, uses = np.unique(
        2 * trees.feature.astype(np.intp) + by_levels, return_inverse=True, return_counts=True
    )
    most_used = np.argsort(-uses, kind="stable")
    lane_of_split = most_used.argsort()[kind_of_split]

    number_lanes = lane_of_split[~by_levels]
    named_lanes = np.concatenate([number_lanes, lane_of_split.repeat(n_levels)])
    named = np.concatenate([trees.threshold[~by_levels], trees.categories], dtype=np.float64)
    edges, n_edges, ranks = _ranked(named, named_lanes, len(kinds))
    lanes = [
        Lane(kind // 2, end - size, size, kind % 2 == 1)
        for kind, end, size in zip(kinds[most_used].tolist(), n_edges.cumsum().tolist(), n_edges.tolist(), strict=True)
    ]

    tests = np.empty(len(lane_of_split), np.int64)
    number_ranks = ranks[: len(number_lanes)]
    tests[~by_levels] = np.where(
        trees.missing_left[~by_levels],
        4 * (number_ranks + 1) + _MISSING_GOES_LEFT,
        4 * number_ranks + _MISSING_GOES_RIGHT,
    )
    level_codes = 1 + ranks[len(number_lanes) :]
    tests[by_levels], sets = _sets_of(level_codes, n_levels[by_levels], 1 + n_edges[lane_of_split[by_levels]])
    return lanes, lane_of_split, edges, tests, sets


def _ranked(values: np.ndarray, lanes: np.ndarray, n_lanes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each lane's sorted distinct values end to end, how many each has, and each value's rank in its lane."""
    order = np.lexsort((values, lanes))
    is_new = np.ones(len(order), bool)
    is_new[1:] = (values[order[1:]] != values[order[:-1]]) | (lanes[order[1:]] != lanes[order[:-1]])
    counts = np.bincount(lanes[order[is_new]], minlength=n_lanes)
    places = np.empty(len(order), np.intp)
    places[order] = is_new.cumsum() - 1
    return values[order[is_new]], counts, places - (counts.cumsum() - counts)[lanes]


def _sets_of(codes: np.ndarray, sizes: np.ndarray, n_possible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each set's test, and the words of all. A set has a bit for each code, unless a list is far shorter."""
    bit_words = -(-n_possible // 32)
    as_bits = bit_words <= 8 * sizes + 32
    n_words = np.where(as_bits, bit_words, 1 + sizes)
    starts = n_words.cumsum() - n_words
    words = np.zeros(n_words.sum(), np.uint32)

    is_bit = as_bits.repeat(sizes)
    start_of_code = starts.repeat(sizes)
    np.bitwise_or.at(words, (start_of_code + codes // 32)[is_bit], (1 << codes[is_bit] % 32).astype(np.uint32))
    place_in_list = np.arange(len(codes)) - (sizes.cumsum() - sizes).repeat(sizes)
    words[(start_of_code + 1 + place_in_list)[~is_bit]] = codes[~is_bit]
    words[starts[~as_bits]] = sizes[~as_bits]
    return 4 * starts + np.where(as_bits, _IN_BITS, _IN_LIST), words


def _nodes_of(trees: TreeStack, tests: np.ndarray, lane_of_split: np.ndarray, lane_bits: int) -> np.ndarray:
    """Return a row for each node. A tree's root comes first, and then each split's two children side by side."""
    sizes = trees.sizes.astype(np.intp)
    n_splits = sizes // 2
    root_of_split = (sizes.cumsum() - sizes).repeat(n_splits)
    first_children = 1 + 2 * (np.arange(len(tests)) - (n_splits.cumsum() - n_splits).repeat(n_splits))
    is_split = trees.left >= 0
    places = np.arange(len(is_split))
    places[root_of_split + trees.left[is_split]] = root_of_split + first_children
    places[root_of_split + trees.right] = root_of_split + first_children + 1

    nodes = np.zeros((len(places), 2), np.uint32)
    nodes[places[is_split], 0] = tests
    nodes[places[is_split], 1] = first_children << lane_bits | lane_of_split
    nodes[places[~is_split], 0] = np.arange(len(trees.value))
    return nodes


def _stages_of(sizes: list[int], outputs: list[int]) -> np.ndarray:
    """Return a row for each stage: its first node, its numbers of nodes and trees, its output, and its roots."""
    stages = []
    first_node = 0
    tree = 0
    while tree < len(sizes):
        output = outputs[tree]
        roots: list[int] = []
        n_nodes = 0
        while tree < len(sizes) and outputs[tree] == output and len(roots) < _STAGE_TREES:
            if roots and n_nodes + sizes[tree] > _STAGE_NODES:
                break
            roots.append(n_nodes)
            n_nodes += sizes[tree]
            tree += 1
        stages.append([first_node, n_nodes, len(roots), output, *roots, *[0] * (_STAGE_TREES - len(roots))])
        first_node += n_nodes
    return np.array(stages, np.uint32)
