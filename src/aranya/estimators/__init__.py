"""Thin scikit-learn classes over the methods in `aranya.training`."""
