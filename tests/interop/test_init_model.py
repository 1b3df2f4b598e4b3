"""Adding rounds to another library's model."""

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
import zoo
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier, RandomForestRegressor

import aranya
from aranya import BoostedTreesClassifier, BoostedTreesRegressor

X, SIGNAL = zoo.mixed_frame(1200)
X = X.drop(columns="day").fillna({"colour": "none"}).astype({"colour": "category", "shop": "category"})
OLD, NEW = slice(600), slice(600, None)
SMALL = {"n_estimators": 5, "n_jobs": 1}
CATBOOST = {"iterations": 5, "cat_features": ["colour", "shop"], "verbose": 0, "allow_writing_files": False}


def test_the_new_rounds_are_lightgbms_own():
    random = np.random.default_rng(0)
    X = random.integers(0, 20, (1000, 3)).astype(float)
    y = X[:, 0] * np.sin(X[:, 1]) + random.normal(size=1000)
    params = {"verbose": -1, "num_threads": 1, "num_leaves": 6, "min_data_in_bin": 1}
    first = lightgbm.train(params, lightgbm.Dataset(X[OLD], y[OLD]), 7)
    expected = lightgbm.train(params, lightgbm.Dataset(X[NEW], y[NEW] + 3), 4, init_model=first)
    model = BoostedTreesRegressor(n_estimators=4, max_leaf_nodes=6, min_samples_leaf=20, l2_regularization=0)
    model.fit(X[NEW], y[NEW] + 3, init_model=first)
    assert (model.n_estimators_, model.n_estimators, model.warm_start) == (11, 4, False)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-3)


@pytest.mark.parametrize(
    ("peer", "n_classes"),
    [
        (lightgbm.LGBMRegressor(**SMALL, verbose=-1), 0),
        (lightgbm.LGBMRegressor(**SMALL, verbose=-1, boosting_type="rf", subsample=0.5, subsample_freq=1), 0),
        (lightgbm.LGBMClassifier(**SMALL, verbose=-1, sigmoid=2), 2),
        (lightgbm.LGBMClassifier(**SMALL, verbose=-1), 3),
        (xgboost.XGBClassifier(**SMALL, enable_categorical=True), 3),
        (catboost.CatBoostRegressor(**CATBOOST, thread_count=1), 0),
        (catboost.CatBoostClassifier(**CATBOOST, thread_count=1), 3),
        (HistGradientBoostingRegressor(max_iter=5), 0),
        (BoostedTreesRegressor(**SMALL, target_statistics=True), 0),
        (aranya.RandomForestRegressor(**SMALL, max_depth=2), 0),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("rounds", [10, "auto"])
def test_it_starts_as_the_original_and_gets_better(peer, n_classes, rounds, tmp_path):
    y = np.digitize(SIGNAL, [3, 4][: n_classes - 1]) if n_classes else SIGNAL
    peer.fit(X[OLD], y[OLD])
    kind = BoostedTreesClassifier if n_classes else BoostedTreesRegressor
    model = kind(n_estimators=rounds, learning_rate=0.3, random_state=0).fit(X[NEW], y[NEW], init_model=peer)
    model.save(tmp_path / "model.aranya")
    model = aranya.load(tmp_path / "model.aranya")
    stages = list((model.staged_predict_proba if n_classes else model.staged_predict)(X))
    original = peer.predict_proba(X) if n_classes else peer.predict(X)
    if rounds == 10:
        assert len(stages) == 15
        assert_allclose(stages[4], original, atol=1e-6)
    truth = np.eye(n_classes)[y] if n_classes else y
    assert np.mean((stages[-1] - truth) ** 2) < 0.95 * np.mean((original - truth) ** 2)
    assert np.isfinite(aranya.explain.shap_values(model, X[:5]).values).all()
    assert not aranya.explain.drift(model, X[OLD]).drifted


def test_files_imported_models_and_rankers(tmp_path):
    grades = np.digitize(SIGNAL, [3, 4])
    peer = lightgbm.LGBMRanker(**SMALL, verbose=-1).fit(X, grades, group=[20] * 60)
    peer.booster_.save_model(tmp_path / "peer.txt")
    imported = aranya.import_model(peer)
    imported.save(tmp_path / "peer.aranya")
    models = [
        zoo.make(aranya.BoostedTreesRanker).fit(X, grades, groups=np.arange(1200) // 20, init_model=source)
        for source in (peer, imported, tmp_path / "peer.txt", str(tmp_path / "peer.aranya"))
    ]
    for model in models[1:]:
        zoo.assert_same(models[0], model, X)
    assert imported.ensemble_.n_rounds == 5


def test_what_cannot_be_continued_is_refused_by_name():
    X, signal = zoo.numbers()
    counts = lightgbm.LGBMRegressor(**SMALL, verbose=-1, objective="poisson").fit(X, np.exp(signal))
    for model, source, y, message in [
        (BoostedTreesRegressor(), counts, signal, "link 'exp'.*Give the loss"),
        (BoostedTreesClassifier(), counts, signal > 0, "is for regression"),
        (BoostedTreesClassifier(), RandomForestClassifier(3).fit(X, signal > 0), signal > 0, "link 'identity'"),
        (BoostedTreesRegressor(), zoo.fit(aranya.AdaBoostRegressor, X, signal), signal, "sum of trees"),
        (zoo.fit(BoostedTreesRegressor, X, signal, warm_start=True), RandomForestRegressor(), signal, "both name"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, y, init_model=source)
    with pytest.raises(ValueError, match="init_model can't be used on a cluster"):
        aranya.dask.fit(BoostedTreesRegressor(), X, signal, init_model=counts)
    binary = lightgbm.LGBMClassifier(**SMALL, verbose=-1).fit(X, signal > 0).booster_
    with pytest.raises(ValueError, match="classes=") as error:
        BoostedTreesClassifier().fit(X, np.where(signal > 0, "yes", "no"), init_model=binary)
    assert "warm_start" not in str(error.value)


def test_new_trees_meet_the_target_encodings_that_the_model_predicts_with():
    rng = np.random.default_rng(0)
    effects = rng.normal(size=300)

    def rows(count, shift):
        shop = rng.integers(300, size=count)
        return {"shop": shop.astype(str).astype(object) + "th"}, shift + effects[shop] + rng.normal(0, 0.1, count)

    first = BoostedTreesRegressor(n_estimators=60, target_statistics=True, random_state=0).fit(*rows(6000, 0))
    later = BoostedTreesRegressor(n_estimators=60, random_state=0).fit(*rows(400, 3), init_model=first)
    X, y = rows(2000, 3)
    assert np.sqrt(np.mean((later.predict(X) - y) ** 2)) < 0.5
