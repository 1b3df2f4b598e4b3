import base64
import html
import re
from importlib import import_module
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.sparse
from explained_tables import shop_table
from sklearn import metrics
from sklearn.linear_model import Ridge

import aranya


def table_row(page, name):
    row = re.search(f"<tr><td>{re.escape(name)}</td>(.*?)</tr>", page)[1]
    return re.findall(r"<td[^>]*>(.*?)</td>", row)


def headings(page):
    return set(re.findall(r"<(?:h2|b)>(.*?)</", page))


def test_a_binary_report_has_every_part_needs_no_network_and_keeps_text_as_text(tmp_path):
    name, label = "<script>alert(1)</script> $x$ 年齢", "<img src=x onerror=1>"
    X, targets = shop_table(600)
    X, y = X[["age", "city", "day"]].rename(columns={"age": name}), np.where(targets["buys"] == "yes", label, '"no"')
    model = aranya.BoostedTreesClassifier(n_estimators=30, early_stopping=True).fit(X[:400], y[:400])
    X, y = X[400:], y[400:]
    report = aranya.report(model, X, y, title="{{ 7 * 7 }} </title>")
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")

    parts = {"Confusion", "ROC curve", "Calibration", "Learning curve", "SHAP values", "The model as one small tree"}
    assert parts | {html.escape(name), "How each column was read"} <= headings(page)
    assert table_row(page, "Accuracy")[:2] == [
        f"{model.score(X, y):.3f}",
        f"{max(np.mean(y == label), np.mean(y != label)):.3f}",
    ]
    assert table_row(page, "Log loss")[0] == f"{metrics.log_loss(y, model.predict_proba(X)):.3f}"
    assert table_row(page, "ROC AUC")[:2] == [f"{metrics.roc_auc_score(y, model.decision_function(X)):.3f}", "0.500"]
    assert table_row(page, "day")[1].startswith("2023-01-") and "Fidelity" in page

    assert "<script" not in page and label not in page and "{{ 7 * 7 }} &lt;/title&gt;" in page and "://" not in page
    sources = re.findall(r'<img alt="[^"]*" src="([^"]*)"', page)
    assert len(sources) == page.count("<img") and all(source.startswith("data:") for source in sources)
    pictures = [ElementTree.fromstring(base64.b64decode(source.partition(",")[2])) for source in sources]
    assert any(name in "".join(picture.itertext()) for picture in pictures)
    assert html.unescape(re.search('srcdoc="([^"]*)"', report._repr_html_())[1]) == page
    assert not plt.get_fignums()


def test_weights_and_offsets_count_in_a_regressors_scores():
    random = np.random.default_rng(0)
    X, offset, weights = random.normal(size=(200, 1)), random.normal(size=200), random.random(200)
    y = random.poisson(np.exp(X[:, 0] + offset))
    model = aranya.BoostedTreesRegressor(loss="poisson", n_estimators=10).fit(X, y, offset=offset)
    page = aranya.report(model, X, y, sample_weight=weights, offset=offset).html
    assert table_row(page, "R²")[:2] == [
        f"{metrics.r2_score(y, model.predict(X, offset), sample_weight=weights):.3f}",
        "0.000",
    ]
    assert "Residuals" in headings(page)


def test_a_class_that_the_model_lacks_counts_as_wrong():
    X, y = np.arange(12.0)[:, None], np.repeat([3, 7, 20], 4)
    model = aranya.DecisionTreeClassifier().fit(X, y)
    page = aranya.report(model, X, np.where(X[:, 0] < 3, 5, y)).html
    assert table_row(page, "Accuracy")[0] == "0.750" and "The tree" in headings(page)
    with pytest.raises(ValueError, match="none of the model's classes"):
        aranya.report(model, X, y.astype(str))


def test_a_ranker_is_scored_within_queries():
    X = np.random.default_rng(0).normal(size=(100, 1))
    y, queries = (X[:, 0] + np.sin(np.arange(100)) > 0.5) * 2, np.arange(100) % 10
    model = aranya.BoostedTreesRanker(n_estimators=3).fit(X, y, groups=queries)
    page = aranya.report(model, X, y, groups=queries).html
    assert float(table_row(page, "NDCG@10")[0]) == pytest.approx(model.score(X, y, queries), abs=0.005)


@pytest.mark.parametrize(
    ("model", "outputs", "wanted"),
    [
        (aranya.BoostedTreesRegressor(loss="quantile", quantile=[0.1, 0.9], n_estimators=3), 1, "Under quantile 0.9"),
        (aranya.BaggingRegressor(Ridge(), 2), 1, "members are Ridge"),
        (aranya.RandomForestClassifier(2), 2, "Target 1"),
    ],
)
def test_unusual_models_on_a_sparse_table(model, outputs, wanted):
    X = scipy.sparse.random_array((60, 1), density=0.6, format="csr", random_state=0)
    y = (X.toarray() > [0.2, 0.6][:outputs]).astype(int).squeeze()
    assert wanted in aranya.report(model.fit(X, y), X, y).html


def test_without_true_values_there_are_no_scores():
    X, targets = shop_table(100)
    model = aranya.AdaBoostClassifier(n_estimators=5).fit(X, targets["tier"])
    found = headings(aranya.report(model, X[:1]).html)
    assert "Scores" not in found and "One row in full" in found


def picture_texts(page):
    sources = re.findall(r'base64,([^"]*)"', page)
    return " ".join("".join(ElementTree.fromstring(base64.b64decode(source)).itertext()) for source in sources)


def test_characters_that_xml_forbids_leave_the_pictures_whole():
    X, targets = shop_table(100)
    X = X[["age", "city"]].assign(city=X.city.astype(str) + "\ufffe").rename(columns={"age": "age\uffff"})
    y = np.where(targets["buys"] == "yes", "yes\uffff", "no\x00!")
    texts = picture_texts(aranya.report(aranya.DecisionTreeClassifier(max_depth=3).fit(X, y), X, y).html)
    assert r"age\uffff" in texts and r"yes\uffff" in texts


def test_of_many_classes_the_main_ones_are_shown(monkeypatch):
    monkeypatch.setattr(import_module("aranya.report.sections"), "_SCORED_PROBABILITIES", 120 * 300)
    X, y = np.arange(600.0)[:, None], np.arange(600) // 5
    page = aranya.report(aranya.DecisionTreeClassifier().fit(X, y), X, y).html
    assert "a sample of 300 rows" in page and table_row(page, "ROC AUC")[:2] == ["1.000", "0.500"]
    assert "108 more" in picture_texts(page) and "100 commonest" in picture_texts(page)
