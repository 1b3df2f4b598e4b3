import numpy as np
import pytest


@pytest.fixture(autouse=True)
def same_tie_breaks_every_run():
    """A model with no `random_state` takes its seed from NumPy's global generator."""
    np.random.seed(0)
