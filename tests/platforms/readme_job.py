"""Runs the README's first example and its commands with the installed package, as the check of a wheel."""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from aranya import _core

ROOT = Path(__file__).resolve().parents[2]
README = (ROOT / "README.md").read_text("utf-8")


def main():
    shutil.copytree(ROOT / "examples", "examples")
    example = {}
    exec(re.search(r"^```python\n(.*?)^```", README, re.MULTILINE | re.DOTALL)[1], example)
    assert example["model"].score(example["X"], example["y"]) > 0.95
    assert "data:image/" in Path("report.html").read_text("utf-8")
    os.remove("penguins.aranya")

    train, predict = (re.search(rf"^aranya {name} .*", README, re.MULTILINE)[0] for name in ("train", "predict"))
    subprocess.run(shlex.split(train, comments=True), check=True)
    printed = subprocess.run(shlex.split(predict, comments=True), check=True, stdout=subprocess.PIPE, text=True).stdout
    rows = list(csv.reader(printed.splitlines()))[1:]
    assert sum(species in row for species, row in zip(example["y"], rows, strict=True)) > 0.95 * len(rows)
    print(f"The README's job ran on Python {sys.version.split()[0]}, with {_core.__file__}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main()
