"""The boosting loop, its back ends, and the fit of BoostedTrees."""
