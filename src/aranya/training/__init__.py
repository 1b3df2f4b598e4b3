"""The methods, as plain functions and classes with no scikit-learn in them."""
