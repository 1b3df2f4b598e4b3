import mlflow
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import aranya


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.chdir(tmp_path)
    mlflow.set_tracking_uri((tmp_path / "mlruns").as_uri())
    with mlflow.start_run():
        yield tmp_path / "mlruns"
    mlflow.set_tracking_uri(None)


def test_a_logged_model_is_our_file_and_loads_with_pickles_forbidden(saved, store, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    X = saved.X.astype({"home town": str, "shop": float})
    model = aranya.import_model(saved.folder / "lightgbm.txt")
    logged = aranya.mlflow.log_model(
        model, pyfunc_predict_fn="predict_proba", input_example=X[:3], registered_model_name="ours"
    )
    assert logged.signature.outputs.inputs[0].shape == (-1, 3)
    assert [own.name for own in store.rglob("model.*")] == ["model.aranya"]
    for uri in (logged.model_uri, "models:/ours/1"):
        assert np.array_equal(aranya.mlflow.load_model(uri).predict_proba(X), model.predict_proba(X))
    assert np.array_equal(mlflow.pyfunc.load_model(logged.model_uri).predict(X), model.predict_proba(X))


def test_a_pipeline_goes_by_mlflows_own_flavour(store):
    X, y = np.arange(20.0)[:, None], np.arange(20.0)
    pipeline = make_pipeline(aranya.DecisionTreeRegressor()).fit(X, y)
    with pytest.raises(TypeError, match="got a Pipeline"):
        aranya.mlflow.log_model(pipeline)
    with pytest.raises(ValueError, match="must be 'predict'"):
        aranya.mlflow.log_model(pipeline[-1], pyfunc_predict_fn="predict_proba")
    logged = mlflow.sklearn.log_model(pipeline, name="own", serialization_format="cloudpickle", pip_requirements=[])
    assert np.array_equal(mlflow.sklearn.load_model(logged.model_uri).predict(X), y)
    with pytest.raises(ValueError, match="was not logged by"):
        aranya.mlflow.load_model(logged.model_uri)
