"""What BoostedTrees chooses for itself."""
