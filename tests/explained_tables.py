"""A small table with every kind of column, for the tests of explanations."""

import numpy as np
import pandas as pd


def shop_table(rows, seed=0):
    """Return a frame, and a number, two classes and three classes that depend on all of it but `noise`."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": random.integers(18, 80, rows),
            "income": np.where(random.random(rows) < 0.15, np.nan, random.lognormal(10, 0.5, rows).round()),
            "city": random.choice(["Agra", "Bonn", "Cork", "Doha", "Évry", None], rows),
            "member": random.random(rows) < 0.4,
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 730, rows), "D"),
            "noise": random.normal(size=rows),
        }
    )
    spend = (
        0.3 * X.age
        + np.log(X.income.fillna(1e6)) * 3
        + 9 * X.city.isin(["Bonn", "Doha"]) * (1 + X.member)
        + 8 * (X.day.dt.day_of_week >= 5)
        + random.normal(size=rows)
    )
    tier = pd.qcut(spend, 3, ["basic", "silver", "gold"]).astype(str)
    return X, {"spend": spend, "buys": np.where(spend > spend.median(), "yes", "no"), "tier": tier}
