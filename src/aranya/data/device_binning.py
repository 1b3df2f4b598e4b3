"""Codes a table on the GPU, and leaves the codes there."""

import numpy as np

from aranya import _core
from aranya.cuda.arrays import DeviceArray
from aranya.data.binned import BinnedData, Bins
from aranya.data.device_matrix import DeviceMatrix

_BYTES_AT_ONCE = 2**28  # of a table in the host's memory


def apply_bins_on_gpu(gpu: _core.Device, table: np.ndarray | DeviceMatrix, bins: Bins, threads: int) -> BinnedData:
    """As `apply_bins`. A table on the GPU is read where it is, and one on the host goes there a block at a time."""
    n_rows, n_features = table.shape
    codes = DeviceArray.empty(gpu, (n_features, n_rows), np.uint8)
    edges = DeviceArray.of(gpu, bins.edges)
    features = list(
        zip(bins.edge_starts[:-1].tolist(), bins.code_counts.tolist(), bins.categorical.tolist(), strict=True)
    )

    def code(block: DeviceArray, first_row: int) -> None:
        address, stride, cell_type = block[:, 0].cells
        addresses = (address + number * block.strides[1] for number in range(n_features))
        columns = [((first, stride, cell_type), *feature) for first, feature in zip(addresses, features, strict=True)]
        gpu.code_columns(columns, edges, len(block), codes.address + first_row, n_rows)

    if isinstance(table, DeviceMatrix):
        code(table.array, 0)
    else:
        step = max(1, _BYTES_AT_ONCE // (n_features * table.itemsize))
        for start in range(0, n_rows, step):
            code(DeviceArray.of(gpu, table[start : start + step], threads), start)
    return BinnedData(bins, n_rows, DeviceMatrix(codes, codes.dtype, threads))  # type: ignore[arg-type]
