"""A fold's rows on the GPU. Boosters that have the same codes, targets or weights share one copy of them."""

import threading
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from aranya import _core
from aranya.boosting.fold import Fold
from aranya.cuda.arrays import DeviceArray
from aranya.data.binned import BinnedData, Bins
from aranya.data.device_matrix import DeviceMatrix
from aranya.growth.splittable import Splittable

_SHARING = threading.Lock()


@dataclass(frozen=True, eq=False)
class DeviceRows:
    """What the core's grower reads. It has only the features that trees may split on."""

    bins: Bins
    codes: DeviceArray
    groups: DeviceArray  # the same codes, laid out for histograms
    held_out: DeviceArray | None
    weight: DeviceArray | None
    ids: DeviceArray | None

    @classmethod
    def of(cls, gpu: _core.Device, fold: Fold, kept: Splittable, threads: int) -> "DeviceRows":
        with _SHARING:
            training = _layouts_of(gpu, fold.binned, threads)
            codes = training.codes(kept)
            groups = training.groups(kept)
            validation = fold.validation_binned
            held_out = None if validation is None else _layouts_of(gpu, validation, threads).codes(kept)
        return cls(
            bins=fold.binned.bins if kept.is_all else fold.binned.bins.of_features(kept.features),
            codes=codes,
            groups=groups,
            held_out=held_out,
            weight=shared_copy(gpu, fold.rows.weight, np.float64, threads),
            ids=shared_copy(gpu, fold.rows.ids, np.uint32, threads),
        )


def shared_copy(gpu: _core.Device, values: np.ndarray | None, dtype: type, threads: int) -> DeviceArray | None:
    """Return a vector on the GPU, which must not be written to."""
    if values is None:
        return None
    with _SHARING:
        copy = _COPIES.get(id(values))
        if copy is None:
            copy = DeviceArray.of(gpu, np.asarray(values, dtype), threads).contiguous()
            copy = _COPIES[id(values)] = replace(copy, owner=(copy.owner, values))  # so that the id stays theirs
    return copy


class _Layouts:
    """One table's codes, for each set of its features that a booster has asked for."""

    def __init__(self, whole: DeviceArray) -> None:
        self._whole = whole
        self._codes: dict[bytes, DeviceArray] = {}
        self._groups: dict[bytes, DeviceArray] = {}

    def codes(self, kept: Splittable) -> DeviceArray:
        key = kept.features.tobytes()
        if key not in self._codes:
            self._codes[key] = self._whole if kept.is_all else self._whole.gathered(rows=kept.features)
        return self._codes[key]

    def groups(self, kept: Splittable) -> DeviceArray:
        key = kept.features.tobytes()
        if key not in self._groups:
            codes = self.codes(kept)
            groups = DeviceArray.empty(codes.gpu, (grouped_width(len(codes)) * codes.shape[1],), np.uint8)
            codes.gpu.group_codes(codes, groups)
            self._groups[key] = groups
        return self._groups[key]


_COPIES: WeakValueDictionary[int, DeviceArray] = WeakValueDictionary()
_LAYOUTS: WeakKeyDictionary[BinnedData, _Layouts] = WeakKeyDictionary()


def _layouts_of(gpu: _core.Device, data: BinnedData, threads: int) -> _Layouts:
    if data not in _LAYOUTS:
        codes = data.codes.array if isinstance(data.codes, DeviceMatrix) else DeviceArray.of(gpu, data.codes, threads)
        _LAYOUTS[data] = _Layouts(codes.contiguous())
    return _LAYOUTS[data]


def grouped_width(n_features: int) -> int:
    """Return the bytes that a row takes in the layout for histograms."""
    return -(-n_features // _core.DEVICE_GROUP_WIDTH) * _core.DEVICE_GROUP_WIDTH
