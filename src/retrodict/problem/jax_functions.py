"""JAX functions as batched ones: keys in place of Generators, and few shapes to compile for."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np


def is_jitted(function: Any) -> bool:
    return type(function).__module__.partition(".")[0] in ("jax", "jaxlib")


class JaxFunction:
    """Pads its rows to a power of four, since `jax.jit` compiles anew for every length."""

    def __init__(self, function: Callable[..., Any], block_size: int) -> None:
        self.__wrapped__, self._block_size = function, block_size

    @property
    def py_func(self) -> Any:
        """The function as it was written, by which a run knows it again."""
        return inspect.unwrap(self.__wrapped__)

    def __call__(self, inputs: Any, rng: np.random.Generator | None = None) -> Any:
        import jax

        n = len(jax.tree.leaves(inputs)[0])
        size = 1
        while size < n:
            size *= 4
        size = min(size, max(self._block_size, n))
        rows = np.minimum(np.arange(size), n - 1)
        arguments = [inputs if size == n else jax.tree.map(lambda a: np.asarray(a)[rows], inputs)]
        if rng is not None:
            # jax.random.key would keep only 32 bits of a seed, and blocks would come to share one.
            words = rng.integers(2**32, size=2, dtype=np.uint32)
            arguments.append(jax.random.wrap_key_data(words, impl="threefry2x32"))

        def unpadded(output: Any) -> Any:
            numbers = np.array(output)
            return numbers[:n] if numbers.shape[:1] == (size,) else numbers

        return jax.tree.map(unpadded, self.__wrapped__(*arguments))
