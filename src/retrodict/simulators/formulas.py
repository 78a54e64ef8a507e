"""Arithmetic that a user wrote as text, read without ever being run as it stands."""

import ast
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from retrodict.errors import ProblemError

# Each function's source, and its number of arguments.
_FUNCTIONS = {
    **{name: (f"np.{name}", 1) for name in ("exp", "log", "sqrt", "abs", "floor", "ceil")},
    "round": ("np.rint", 1),
    "min": ("np.minimum", 2),
    "max": ("np.maximum", 2),
}
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_SIGNS = {ast.UAdd: "+", ast.USub: "-"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "=="}
# A name, with an index if it is an element of an array. The e of 1e-3 starts none.
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\[\d+\])?")


@dataclass(frozen=True)
class Formula:
    """Python source with a slot `{i}` for each of `names`."""

    template: str
    names: tuple[str, ...] = ()

    def source(self, symbol: Callable[[str], str]) -> str:
        return self.template.format(*map(symbol, self.names))


def read_formula(given: Any, subject: str) -> Formula:
    """A number, or text such as "beta / N". Any word can be a name, `lambda` included."""
    if isinstance(given, Real) and not isinstance(given, bool) and math.isfinite(given):
        return Formula(f"({float(given)!r})")
    if not isinstance(given, str):
        raise ProblemError(
            f"{subject} must be a number, or a formula as text such as 'beta / N', not "
            f"{given!r:.60}. A distribution goes in the prior, under a name that is used here."
        )
    words: list[str] = []
    names: list[str] = []

    def stand_in(word: re.Match[str]) -> str:
        words.append(word[0])
        return f"_{len(words) - 1}"

    def write(node: ast.expr) -> str:
        match node:
            case ast.Constant(value=int() | float() as number):
                return repr(float(number))
            case ast.Name(id=key):
                names.append(words[int(key[1:])])
                return f"{{{len(names) - 1}}}"
            case ast.BinOp(left, op, right):
                return f"({write(left)} {_OPERATORS[type(op)]} {write(right)})"
            case ast.UnaryOp(op, operand):
                return f"({_SIGNS[type(op)]}{write(operand)})"
            case ast.Compare(left, [op], [right]):
                return f"(1.0 * ({write(left)} {_COMPARISONS[type(op)]} {write(right)}))"
            case ast.Call(ast.Name(id=key), arguments, []):
                function, count = _FUNCTIONS[words[int(key[1:])]]
                if len(arguments) == count:
                    return f"{function}({', '.join(map(write, arguments))})"
        raise SyntaxError

    try:
        text = _NAME.sub(stand_in, " ".join(given.split())).replace("^", "**")
        return Formula(write(ast.parse(text, mode="eval").body), tuple(names))
    except (SyntaxError, KeyError, ValueError, OverflowError, RecursionError):
        raise ProblemError(
            f"{subject} cannot be read: {given!r:.200}. A formula has numbers, names, + - * / ^, "
            f"comparisons, brackets, and the functions {', '.join(_FUNCTIONS)}."
        ) from None
