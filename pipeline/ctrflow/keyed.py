"""Randomness that is keyed, not sequential: a draw follows from a seed, a purpose and a place."""

import hashlib

import numpy as np

from ctrflow.transform.texts import Array, mix


def key(seed: int, *purpose: object) -> int:
    digest = hashlib.sha256("/".join(map(str, (seed, *purpose))).encode()).digest()
    return int.from_bytes(digest[:8], "little")


def generator(seed: int, *purpose: object) -> np.random.Generator:
    return np.random.default_rng(key(seed, *purpose))


def bits(places: Array, seed: int, *purpose: object) -> Array:
    """64 random bits for each place, and never the same for two places."""
    return mix(mix(places.astype(np.uint64)) ^ np.uint64(key(seed, *purpose)))


def uniform(places: Array, seed: int, *purpose: object) -> Array:
    return (bits(places, seed, *purpose) >> np.uint64(11)) * 2.0**-53
