"""The former names of `specs.py`, until the last importers have moved."""

from aranya.transforms.specs import FeatureSpec, column_labels
from aranya.transforms.specs import read_feature_specs as read_requests

__all__ = ["FeatureSpec", "column_labels", "read_requests"]
