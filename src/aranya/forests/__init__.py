"""Exact CART, pruning, bagging and out-of-bag scores."""
