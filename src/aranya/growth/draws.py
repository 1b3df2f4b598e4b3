"""Random draws that depend on a seed and a place alone, so that the order of work doesn't matter."""

import numpy as np


def member_seed(seed: int, *place: int) -> int:
    """Derive the seed of one member of an ensemble."""
    return int(np.random.SeedSequence(seed, spawn_key=place).generate_state(1)[0]) >> 1


def random_stream(seed: int, *place: int) -> np.random.RandomState:
    """Return draws for one place. NumPy keeps this class's streams fixed, so a saved model can repeat them."""
    return np.random.RandomState(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=place)))
