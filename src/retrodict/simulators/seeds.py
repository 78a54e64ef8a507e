"""The whole-number seed of a simulation, for simulators that cannot draw from its Generator."""

import numpy as np

_BITS = 2**31 - 1
# 0 often means "use the clock", and 2³¹ − 1 is a fixed point of Lehmer's generator.
_USABLE = 2**31 - 2


def seed_of(rng: np.random.Generator) -> int:
    """The seed of the simulation that `rng` was made for: consecutive numbers within a run."""
    return int(rng.bit_generator.state["state"]["key"][0])


def small_seed(seed: int) -> int:
    """A seed from 1 to 2³¹ − 2, which differs for any that many consecutive seeds.

    They are shuffled, because simple generators start alike from neighbouring seeds. Each step of
    the shuffle permutes the 31-bit numbers, and repeating it until the result is usable permutes
    the usable ones.
    """
    x = seed % _USABLE + 1
    while True:
        for odd in (0x2C1B3C6D, 0x297A2D39):
            x = ((x ^ (x >> 15)) * odd) & _BITS
        x ^= x >> 16
        if 1 <= x <= _USABLE:
            return x


def draw_small_seed(rng: np.random.Generator) -> int:
    """The small seed of a simulation's fresh Generator. Any other gives one at random."""
    state = rng.bit_generator.state
    is_fresh = state["bit_generator"] == "Philox" and not any(state["state"]["counter"])
    drawn = int(rng.integers(_USABLE))  # in any case, so that a second call gets another
    return small_seed(seed_of(rng) if is_fresh else drawn)
