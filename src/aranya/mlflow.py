"""Logs models to MLflow and loads them, as Aranya's own files, which hold no pickle and no code."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from aranya.estimators.saving import load, save
from aranya.extras import require
from aranya.model.model import model_of

_FILE = "model.aranya"
_METHODS = ("predict", "predict_proba", "decision_function")


def log_model(model: Any, name: str = "model", *, pyfunc_predict_fn: str = "predict", **options: Any) -> Any:
    """Log a fitted model to the current MLflow run.

    Parameters
    ----------
    model : fitted estimator or Model
    name : str
        The logged model's name.
    pyfunc_predict_fn : {"predict", "predict_proba", "decision_function"}
        What `mlflow.pyfunc.load_model(uri).predict` and MLflow's server give.
    **options
        For `mlflow.pyfunc.log_model`, such as `signature`, `input_example` and `registered_model_name`.

    Returns
    -------
    mlflow.models.model.ModelInfo
        Its `model_uri` is what `load_model` takes.

    Examples
    --------
    >>> import aranya, mlflow
    >>> model = aranya.DecisionTreeRegressor().fit([[0], [1]], [0, 4])
    >>> with mlflow.start_run():
    ...     logged = aranya.mlflow.log_model(model)
    >>> aranya.mlflow.load_model(logged.model_uri).predict([[1]]).tolist()
    [4.0]
    """
    methods = [own for own in (_METHODS if model_of(model).classes else _METHODS[:1]) if hasattr(model, own)]
    if pyfunc_predict_fn not in methods:
        raise ValueError(f"pyfunc_predict_fn must be {' or '.join(map(repr, methods))}. Got {pyfunc_predict_fn!r}.")
    mlflow = require("mlflow", "mlflow")
    if not options.keys() & {"pip_requirements", "conda_env"}:  # or MLflow would start a process to find them
        extra = options.pop("extra_pip_requirements", None) or ()
        options["pip_requirements"] = [f"aranya=={version('aranya')}", *extra]
    if (example := options.get("input_example")) is not None and options.get("signature") is None:
        options["signature"] = mlflow.models.infer_signature(example, getattr(model, pyfunc_predict_fn)(example))
    options["model_config"] = {**(options.get("model_config") or {}), "method": pyfunc_predict_fn}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, _FILE)
        if hasattr(model, "save"):  # a born-again tree's leaves out its teacher
            model.save(path)
        else:
            save(model, path)
        return mlflow.pyfunc.log_model(name=name, loader_module=__name__, data_path=str(path), **options)


def load_model(model_uri: str) -> Any:
    """Load what `log_model` logged.

    Parameters
    ----------
    model_uri : str
        Any of MLflow's forms, such as `logged.model_uri` or "models:/name/1".

    Returns
    -------
    estimator or Model
        As it was logged.

    Examples
    --------
    See `log_model`.
    """
    with tempfile.TemporaryDirectory() as folder:
        root = require("mlflow.artifacts", "mlflow").download_artifacts(model_uri, dst_path=folder)
        if not (path := Path(root, "data", _FILE)).is_file():
            raise ValueError(f"{model_uri!r} was not logged by aranya.mlflow.log_model.")
        return load(path)


class _Served:
    def __init__(self, model: Any, method: str) -> None:
        self._model, self._method = model, method

    def predict(self, model_input: Any, params: Any = None) -> Any:
        return getattr(self._model, self._method)(model_input)

    def get_raw_model(self) -> Any:
        return self._model


def _load_pyfunc(path: str, model_config: dict[str, Any] | None = None) -> _Served:
    """MLflow calls this by name, and logged models name this module, so both must stay."""
    method = (model_config or {}).get("method", "predict")
    if method not in _METHODS:
        raise ValueError(f"The model's method must be one of {', '.join(_METHODS)}. Got {method!r}.")
    return _Served(load(path), method)
