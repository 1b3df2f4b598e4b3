"""A table on disk goes to the GPU a block at a time."""

import pytest
from cuda_models import assert_same
from sklearn.base import clone
from streamed_tables import mixed_table, write_parts

from aranya import BoostedTreesRegressor
from aranya.data import device_binning, scratch


@pytest.mark.parametrize("settings", [{}, {"early_stopping": True, "target_statistics": True}])
def test_a_streamed_fit_is_the_cpus(device, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "BYTES_IN_MEMORY", 8000)
    monkeypatch.setattr(device_binning, "_BYTES_AT_ONCE", 50_000)
    table = mixed_table(n_rows=1100).drop(columns="notes")
    model = BoostedTreesRegressor(n_estimators=2, max_leaf_nodes=6, random_state=0, **settings)
    expected = clone(model).fit(table.drop(columns="price"), table.price)
    assert_same(model.set_params(device="cuda").fit(write_parts(table, tmp_path), "price"), expected)
