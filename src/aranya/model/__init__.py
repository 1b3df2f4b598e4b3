"""Trees, sums of trees, and prediction."""
