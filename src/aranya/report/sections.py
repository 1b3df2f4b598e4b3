"""What a report says, in order. Each costly part works on a sample of the rows, so that large tables stay quick."""

from typing import Any

from sklearn.utils import check_random_state

from aranya.data.target_names import in_fitted_order, target_names
from aranya.data.wording import format_count, format_list
from aranya.evaluation.truth import Truth
from aranya.explain.models import WhatIf
from aranya.extras import require
from aranya.model.model import model_of
from aranya.report.answer import answer_section
from aranya.report.appendix import columns_section, learning_section, settings_section
from aranya.report.drivers import importance_section, rank_columns
from aranya.report.effects import effects_section, find_effects
from aranya.report.page import Report
from aranya.report.rating import rating_section
from aranya.report.scores import score_section
from aranya.report.small_tree import small_tree_section
from aranya.report.study import Study


def report(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    offset: Any = None,
    pos_label: Any = None,
    threshold: float | None = None,
    title: str | None = None,
    random_state: Any = 0,
) -> Report:
    """Make one HTML page that says what a model predicts, how well, and from what.

    Parameters
    ----------
    model : fitted estimator or Model
    X : table
        The rows to examine it on. The scores are only fair on rows that it wasn't fitted on.
    y : array of shape (rows,) or (rows, targets), optional
        The true values, or the duration and the event of censored rows. Without them there are no scores.
    sample_weight : array of shape (rows,), optional
    groups : array of shape (rows,), optional
        Each row's query, for a ranker.
    offset : array of shape (rows,), optional
        Needed if the model was fitted with one. The baseline gets it too.
    pos_label : class, optional
        Of two classes, the one that the page is about. By default the model's. If the model names none either, it is
        the second, unless the first has under a third of the rows.
    threshold : float, optional
        The probability of `pos_label` from which a row is given it. By default the model's. Where no class is named,
        it is the probability of the second, as in `predict`.
    title : str, optional
        By default the title names the target.
    random_state : int, default 0
        Seeds the samples and the shuffles.

    Returns
    -------
    Report
        It has `save(path)` and `html`, and shows inline in a notebook.

    Examples
    --------
    >>> import aranya
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = aranya.RandomForestRegressor(20, random_state=0).fit(X[:300], y[:300])
    >>> "is better than the baseline" in aranya.report(model, X[300:], y[300:]).html
    True
    """
    model = model_of(model).with_decision(pos_label, threshold).with_texts_of(X)
    for module in ("jinja2", "matplotlib"):  # before any work
        require(module, "plot")
    what_if = WhatIf(model, X)
    y = in_fitted_order(y, model.history.targets)
    truth = None if y is None else Truth.read(model, what_if.inputs, y, sample_weight, groups, offset)
    study = Study(what_if, model, X, truth, target_names(y), check_random_state(random_state))
    model = study.model
    ranking = rank_columns(study)
    effects = find_effects(study, ranking)
    sections = [
        answer_section(study, X, ranking, effects),
        score_section(study),
        importance_section(study, ranking),
        effects_section(study, effects),
        rating_section(model),
        small_tree_section(study),
        columns_section(model, what_if.inputs, ranking.order),
        learning_section(model),
        settings_section(model),
    ]
    subject = f"the time to {study.names[1]}" if study.horizon and study.names[1:] else format_list(study.names, 2)
    title = title or (f"Predicting {subject}" if subject else "Model report")
    lead = f"{model.name}, examined on {format_count(study.n_rows, 'row')}."
    return Report.of(title, lead, [section for section in sections if section])
