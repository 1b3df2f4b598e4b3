"""A new derived feature is one file and one line: here they are added to a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import aranya

NEW_FILE = """
from dataclasses import dataclass

from aranya.data.expression import Columns
from aranya.transforms.fitting import Specified


@dataclass(frozen=True)
class Distance(Specified):
    sources: tuple[int, ...]

    tag = "distance"
    stored = "sources"
    spec_kinds = ("distance",)
    columns_needed = "two columns of numbers"

    @classmethod
    def accepts(cls, columns):
        return [column.kind for column in columns] == ["number", "number"]

    @classmethod
    def fit(cls, kind, sources, rows, encoder):
        feature = cls(sources)
        yield feature, feature.compute(rows.features)

    def describe(self, names):
        return f"distance from {names[self.sources[0]]} to {names[self.sources[1]]}"

    def suits(self, columns):
        return self.accepts(columns)

    def expression(self):
        return abs(Columns(self.sources[:1]) - Columns(self.sources[1:]))
"""
NEW_LINE = "from aranya.transforms.distance import Distance as Distance\n"
PROGRAM = """
import pickle

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import aranya
from aranya import explain, export

a, b, noise = np.random.default_rng(0).normal(size=(3, 500))
X = {"a": a, "b": b, "noise": noise}
y = np.abs(a - b)
settings = {"n_estimators": 50, "learning_rate": 0.3, "random_state": 0}
model = aranya.BoostedTreesRegressor(derived_features=[["distance", "a", "b"]], **settings).fit(X, y)
assert_array_equal(model.schema_.encode(X)[:, 3], y)
assert model.ensemble_.trees.feature[0] == 3
predictions = model.predict(X)

model.save("model.aranya")
assert_array_equal(aranya.load("model.aranya").predict(X), predictions)
assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), predictions)

for background in (None, {name: values[:20] for name, values in X.items()}):
    shap = explain.shap_values(model, X, background=background)
    assert_allclose(shap.values.sum(axis=1) + shap.base_values, predictions, atol=1e-9)
    sizes = np.abs(shap.values).mean(axis=0)
    assert sizes[:2].min() > 10 * sizes[2]

assert "also in distance from a to b" in explain.summary(model)
assert "distance from a to b <=" in str(explain.rules(model, tree=0))

session = onnxruntime.InferenceSession(export.to_onnx(model).SerializeToString())
assert_allclose(session.run(None, export.onnx_inputs(model, X))[0], predictions, atol=1e-9)

with pytest.raises(ValueError, match="'distance' takes two columns of numbers"):
    model.set_params(derived_features=[["distance", "a"]]).fit(X, y)
"""


def test_a_new_transform_is_fitted_saved_explained_and_exported(tmp_path):
    package = shutil.copytree(Path(aranya.__file__).parent, tmp_path / "aranya")
    shutil.copy(aranya._core.__file__, package)  # an editable install keeps it elsewhere
    (package / "transforms" / "distance.py").write_text(NEW_FILE)
    with open(package / "transforms" / "__init__.py", "a") as registry:
        registry.write(NEW_LINE)
    # With -S, an editable install's import hook can't lead back to the original package.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    subprocess.run([sys.executable, "-S", "-c", PROGRAM], cwd=tmp_path, env=environment, check=True)
