"""Reads other libraries' models. It imports none of those libraries but scikit-learn."""
