import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import aranya

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(script, folder, capsys):
    """Return the numbers on each printed line by its label, and the names of the pictures."""
    runpy.run_path(str(EXAMPLES / script))["main"](folder)
    lines = (line.rpartition(": ") for line in capsys.readouterr().out.splitlines())
    figures = {label: [float(number) for number in re.findall(r"\b\d+\.\d+", rest)] for label, _, rest in lines}
    return figures, {path.stem for path in folder.glob("*.png") if plt.imread(path).std() > 0.03}


def test_trees_and_forests(tmp_path, capsys):
    figures, pictures = run("trees_and_forests.py", tmp_path, capsys)
    assert pictures == {"tree", "pruning", "regions", "accuracy", "importances", "variance"}
    assert (figures["Stump"], figures["Tree, depth 3"]) == ([0.739], [0.794])
    assert figures["Forest, 300 trees"] == pytest.approx([0.851], abs=0.03)
    for name in ("Bagging", "Forest"):
        for size in (1, 8, 64):
            measured, formula = figures[f"{name}, variance of the mean of {size}"]
            assert measured == pytest.approx(formula, rel=0.2)
    assert figures["Forest"][2] < 0.8 * figures["Bagging"][2]  # the floors


def test_boosting(tmp_path, capsys):
    figures, pictures = run("boosting.py", tmp_path, capsys)
    assert pictures == {"rounds", "weights", "rates", "comparison"}
    assert [figures[f"AdaBoost, round {number}"][0] for number in (1, 50, 500)] == [0.739, 0.85, 0.778]
    assert figures["Gradient boosting, 200 trees, depth 3, rate 0.1"] == pytest.approx([0.851, 1], abs=0.015)


def test_the_gallery_has_every_plot(tmp_path, capsys):
    page = (EXAMPLES.parent / "docs" / "gallery.md").read_text(encoding="utf-8")
    plots = set(aranya.plot.__all__) - {"export_text"}
    assert run("gallery.py", tmp_path, capsys)[1] == plots == set(re.findall(r"gallery/(\w+)\.png", page))
