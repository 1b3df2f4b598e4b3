"""A model as one SELECT. Start with `model.py`."""
