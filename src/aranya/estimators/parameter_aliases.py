"""Errors that turn LightGBM's, XGBoost's, CatBoost's and scikit-learn's names for settings into ours."""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

# Our name, with any advice after a colon, and the names that it goes by elsewhere.
_OURS = {
    "loss": "objective loss_function application",
    "n_estimators": "num_iterations num_iteration num_boost_round num_round num_trees n_iter max_iter iterations",
    "learning_rate": "eta shrinkage_rate",
    "max_leaf_nodes": "num_leaves max_leaves num_leaf",
    "max_depth": "depth",
    "min_samples_leaf": "min_child_samples min_data_in_leaf min_data min_data_per_leaf",
    "min_samples_leaf: It counts rows, not Hessians": "min_child_weight min_sum_hessian_in_leaf",
    "l2_regularization": "reg_lambda lambda_l2 lambda l2_leaf_reg",
    "l1_regularization": "reg_alpha lambda_l1",
    "min_split_gain: Halve the value": "gamma min_split_loss min_gain_to_split",
    "subsample": "bagging_fraction sub_row",
    "subsample: Rows are drawn in every round": "subsample_freq bagging_freq",
    "max_features": "colsample_bynode feature_fraction_bynode",
    "max_features: Features are drawn at each split": "colsample_bytree feature_fraction colsample_bylevel rsm",
    "max_bins": "max_bin border_count",
    "splitter: Set it to 'random'": "extra_trees",
    "categorical_features": "categorical_feature cat_features feature_types",
    "categorical_features: Text and categorical columns need no setting": "enable_categorical",
    "n_iter_no_change": "early_stopping_rounds early_stopping_round od_wait",
    "scoring": "metric metrics eval_metric feval custom_metric",
    "monotonic_cst": "monotone_constraints",
    "interaction_cst": "interaction_constraints",
    "class_weight": "class_weights",
    "class_weight: Set it to 'balanced'": "is_unbalance auto_class_weights",
    "class_weight: Give a dict, such as {0: 1, 1: 10}": "scale_pos_weight",
    "quantile": "quantile_alpha",
    "quantile: Or if you mean XGBoost's penalty, l1_regularization": "alpha",
    "tweedie_power": "tweedie_variance_power",
    "init_model": "xgb_model",
    "n_jobs": "num_threads nthread thread_count",
    "vector_leaves": "multi_strategy",
    "device": "device_type task_type",
    "random_state": "seed random_seed",
    "verbose": "verbosity silent verbose_eval logging_level",
    "X_val: Give the targets as y_val, and any further sets to score as eval_sets": "eval_set valid_sets evals eval_X",
    "y_val": "eval_y",
    "sample_weight": "weight",
    "sample_weight_val": "eval_sample_weight sample_weight_eval_set",
    "offset": "init_score base_margin baseline",
    "offset_val": "eval_init_score base_margin_eval_set",
    "groups: It holds a label for each row, not a size for each query": "group",
    "groups": "qid group_id",
    "groups_val: It holds a label for each row": "eval_group eval_qid",
}
_NAMES = {theirs: ours.partition(": ")[::2] for ours, names in _OURS.items() for theirs in names.split()}
_ADVICE = {
    "boosting_type boosting booster drop_rate data_sample_strategy linear_tree": "There is one kind of booster.",
    "tree_method grow_policy": "Trees are grown on histograms, best split first.",
    "num_class classes_count": "The classes are read from y.",
    "use_label_encoder": "Labels need no encoding.",
    "importance_type": "feature_importances_ are shares of the gain. aranya.explain has the other kinds.",
    "missing use_missing nan_mode": "Missing values are NaN or None, and need no setting.",
    "use_best_model": "With early stopping, the model ends at its best round.",
    "deterministic force_col_wise force_row_wise": "With a random_state, every fit is the same.",
    "raw_score output_margin": "Use decision_function, or model_.raw.",
    "pred_leaf": "Use apply.",
    "pred_contrib pred_contribs": "Use aranya.explain.shap_values.",
    "iteration_range ntree_limit ntree_end start_iteration": "Use staged_predict.",
}
_NOTES = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
_LOSSES = {
    "log_loss": "binary multiclass softmax binary:logistic multi:softprob multi:softmax logloss crossentropy",
    "squared_error": "regression regression_l2 l2 mse rmse reg:squarederror",
    "absolute_error": "regression_l1 l1 mae reg:absoluteerror",
    "huber": "reg:pseudohubererror",
    "quantile": "reg:quantileerror",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
    "lambdarank": "rank:ndcg rank:pairwise yetirank",
    "cox": "survival:cox",
}
_SCORES = {
    "roc_auc": "auc",
    "average_precision": "aucpr prauc",
    "neg_log_loss": "logloss binary_logloss multi_logloss mlogloss",
    "accuracy": "error binary_error multi_error merror",
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_squared_error": "l2 mse",
    "neg_mean_absolute_error": "l1 mae",
    "neg_mean_absolute_percentage_error": "mape",
}
_VALUES: dict[str, dict[Any, str]] = {
    "loss": _LOSSES,
    "scoring": _SCORES,
    "max_depth": {None: "-1 0"},
    "max_leaf_nodes": {None: "-1 0"},
    "n_jobs": {None: "0"},
    "verbose": {0: "-1"},
    "device": {"cuda": "gpu"},
}


def value_hint(name: str, value: Any) -> str:
    """Return a sentence to end the error with, if this is how another library spells one of our values."""
    given = [*value] if isinstance(value, list | tuple) else [value]
    if name == "callbacks":
        return (
            " Each is a function of an aranya.Progress. For early stopping, set n_iter_no_change. "
            "For a schedule, call its set_learning_rate."
        )
    for ours, theirs in _VALUES.get(name, {}).items():
        if any(str(entry).lower() in theirs.split() for entry in given):
            return f" In Aranya, that is {name}={ours!r}."
    return ""


def name_error(name: str, owner: type, method: str, accepted: Collection[str]) -> str:
    """Say that a class or one of its methods has no such parameter, and what to use."""
    is_class = method == "__init__"
    ours, advice = _NAMES.get(name, (name, ""))
    if name == "num_iteration" and method.startswith("predict"):
        hint = _NOTES["iteration_range"]
    elif ours in accepted:
        hint = f"Use {ours}."
    elif ours in inspect.signature(owner).parameters:
        hint = f"Set {ours} on the estimator: {owner.__name__}({ours}=...)."
    elif ours in inspect.signature(owner.fit).parameters:  # type: ignore[attr-defined]
        hint = f"Pass {ours} to fit."
    else:
        close = difflib.get_close_matches(name, accepted, 1, 0.75)
        advice = ""
        hint = _NOTES.get(name) or (f"Did you mean {close[0]}?" if close else f"It has {', '.join(sorted(accepted))}.")
    place = owner.__name__ if is_class else f"{owner.__name__}.{method}"
    return f"{place} has no parameter {name!r}. {hint}" + f" {advice}." * bool(advice)


def naming_ours(method: Callable[..., Any]) -> Any:
    """Make a method answer an unknown keyword with our name for it."""
    accepted = {*inspect.signature(method).parameters} - {"self"}

    @functools.wraps(method)
    def checked(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if keywords and (unknown := [name for name in keywords if name not in accepted]):
            raise TypeError("\n".join(name_error(name, type(self), method.__name__, accepted) for name in unknown))
        return method(self, *arguments, **keywords)

    return checked
