"""Mixed tables, and ways to cut them into files."""

import io
import zipfile

import numpy as np
import pandas as pd

WORDS = ["quiet", "bright", "damp", "noisy", "garden", "view", "tiny", "new", "old", "roof", "cellar", "lift"]


def mixed_table(seed=0, n_rows=1500, *, in_time_order=False):
    """Numbers of several types, with missing values, beside categories, dates, prose and the target "price"."""
    random = np.random.default_rng(seed)
    hours = random.integers(24 * 900, size=n_rows)
    table = pd.DataFrame(
        {
            "area": random.lognormal(4, 0.5, n_rows).astype(np.float32),
            "rooms": random.integers(1, 7, n_rows),
            "age": np.where(random.random(n_rows) < 0.2, np.nan, random.normal(30, 10, n_rows)),
            "town": random.choice(["Bonn", "Lyon", "Oslo", None], n_rows),
            "street": pd.Categorical([f"s{code}" for code in random.integers(60, size=n_rows)]),
            "has_lift": random.random(n_rows) < 0.4,
            "sold": pd.Timestamp("2021-01-01") + pd.to_timedelta(np.sort(hours) if in_time_order else hours, "h"),
            "fee": [f"{amount:,.2f} €" for amount in random.gamma(2, 700, n_rows)],
            "notes": [" ".join(random.choice(WORDS, 6)) for _ in range(n_rows)],
            "late": np.where(np.arange(n_rows) < 0.8 * n_rows, np.nan, random.random(n_rows)),
            "zero": 0.0,
        }
    )
    signal = table.area / table.rooms + 9 * (table.street.cat.codes % 3) + 15 * table.notes.str.contains("garden")
    drift = 40 * np.arange(n_rows) / n_rows * in_time_order
    return table.assign(price=signal + drift + 3 * table.sold.dt.day_of_week + random.gamma(2, 2, n_rows))


def write_parts(table, folder, seed=0, suffix="parquet"):
    """Cut the rows at random. One part has no rows, and one has a single row."""
    random = np.random.default_rng(seed)
    cuts = random.integers(1, len(table) - 1, random.integers(1, 12))
    cuts = np.sort([0, *cuts, cuts[0], cuts[0] + 1, len(table)])
    folder.mkdir(exist_ok=True)
    for number in range(len(cuts) - 1):
        part = table[cuts[number] : cuts[number + 1]]
        if suffix == "parquet":
            part.to_parquet(
                folder / f"part-{number}.parquet", index=False, row_group_size=int(random.integers(50, 900))
            )
        else:
            part.to_csv(folder / f"part-{number}.{suffix}", index=False)
    return folder


def saved(estimator, folder):
    """Return all that a model's file holds."""
    estimator.save(path := folder / "model.aranya")
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
        path.unlink()
        return {name: archive.read(name) for name in archive.namelist()}
