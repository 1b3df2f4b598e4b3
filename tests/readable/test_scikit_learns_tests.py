"""scikit-learn's own tests of its classes, run on the drop-ins. They come with its package."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import sklearn

HISTOGRAM = "sklearn.ensemble._hist_gradient_boosting.tests"
MODULES = [
    f"{HISTOGRAM}.test_gradient_boosting",
    f"{HISTOGRAM}.test_monotonic_constraints",
    f"{HISTOGRAM}.test_warm_start",
    "sklearn.ensemble.tests.test_iforest",
]
OF_PRIVATE_PARTS = {
    "test_binning_train_validation_are_separated",
    "test_categorical_encoding_strategies",
    "test_check_interaction_cst",
    "test_custom_loss",
    "test_dataframe_categorical_results_same_as_ndarray",
    "test_early_stopping_with_sample_weights",
    "test_iforest_chunks_works1",
    "test_iforest_chunks_works2",
    "test_raw_predict_is_called_with_custom_scorer",
    "test_small_trainset",
}
OF_DOCUMENTED_DIFFERENCES = {
    "test_categorical_bad_encoding_errors",  # more levels than max_bins are accepted
    "test_dataframe_categorical_errors",  # likewise
    "test_iforest_warm_start",  # estimators_ are views, which a warm start makes anew
}


@pytest.mark.skipif(not sklearn.__version__.startswith(("1.9.", "1.10.")), reason="other releases have other tests")
def test_only_those_of_private_parts_and_documented_differences_fail(tmp_path):
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    options = ["-p", "as_scikit_learn", "-p", "no:cacheprovider", "--junit-xml", "results.xml", "--pyargs", *MODULES]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
        check=False,
    )
    cases = list(ElementTree.parse(tmp_path / "results.xml").iter("testcase"))
    failures = [case for case in cases if case.find("failure") is not None or case.find("error") is not None]
    assert len(cases) > 200
    failed = {case.get("name").partition("[")[0] for case in failures}
    assert failed == OF_PRIVATE_PARTS | OF_DOCUMENTED_DIFFERENCES, run.stdout[-5000:]
