"""Text with `{name}` in it. Other braces stay as they are, so JSON and code need no escaping."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from retrodict.errors import ProblemError, suggestion

_BRACED = re.compile(r"\{(\{[^{}\n]+\})\}|(?<!\$)\{([^{}\n]+)\}")
_FIELD = re.compile(r"(.+?)(?:\[(\d+(?:,\d+)*)\])?(?::([\d.+]*[defgEG]))?")
_LIKE_A_NAME = re.compile(r"[^\W\d]\w*")


def written(value: Any) -> str:
    """A value as any language reads it back, floats at full precision."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return ",".join(map(written, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


class Pattern:
    """An argument or a template. `escape` keeps a value's text from being taken for syntax."""

    def __init__(self, text: str, where: str, escape: Callable[[str], str] = str) -> None:
        self.text, self._where, self._escape = text, where, escape

    def names(self, known: Collection[str]) -> set[str]:
        fields = (match[2] for match in _BRACED.finditer(self.text) if match[2])
        return {name for field in fields if (name := _parts(field, known)[0]) in known}

    def filled(self, values: Mapping[str, Any]) -> str:
        return _BRACED.sub(lambda match: self._replacement(match, values), self.text)

    def as_arguments(self, values: Mapping[str, Any]) -> list[str]:
        """An array that stands alone gives one argument for each element."""
        value = values.get(self.text[1:-1]) if _BRACED.fullmatch(self.text) else None
        if isinstance(value, np.ndarray | list | tuple):
            return [written(element) for element in np.array(value, object).ravel()]
        return [self.filled(values)]

    def _replacement(self, match: re.Match[str], values: Mapping[str, Any]) -> str:
        name, index, style = _parts(match[2] or match[1][1:-1], values)
        if name not in values and not _LIKE_A_NAME.fullmatch(name):
            return match[0]
        if match[1]:
            return match[1]
        if name not in values:
            raise ProblemError(
                f"{self._where} has {match[0]}, which is no parameter.{suggestion(name, values)} "
                f"For the braces themselves, write {{{match[0]}}}."
            )
        try:
            value = values[name]
            if index:
                value = np.array(value, object)[tuple(map(int, index.split(",")))]
            return self._escape(format(value, style) if style else written(value))
        except (IndexError, TypeError, ValueError) as error:
            raise ProblemError(
                f"{self._where} has {match[0]}, which does not suit {values[name]!r:.60}: {error}."
            ) from None


def _parts(field: str, known: Collection[str]) -> tuple[Any, ...]:
    """The name, the index and the format of `w[0]:.3f`."""
    match = None if field in known else _FIELD.fullmatch(field)
    return match.groups() if match else (field, None, None)
