"""Digests of the user's functions and values, the same in every process."""

import ast
import functools
import hashlib
import inspect
import linecache
import sysconfig
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from types import CodeType
from typing import Any

import numpy as np

from retrodict.problem.batching import Batched
from retrodict.problem.distributions import label

# Lists, dicts and text are left out: they more often hold logs, caches and paths than the model.
_CONSTANTS = (int, float, tuple, np.generic, np.ndarray)
_MOST_SURROUNDINGS = 500


def describe_code(function: Any) -> dict[str, Any] | None:
    """A function's name and a digest of its source, blind to comments and to layout.

    An object with a `fingerprint()` method describes itself, as one that runs files must.
    """
    if function is None:
        return None
    if hasattr(function, "fingerprint"):
        return {"name": type(function).__name__, **function.fingerprint()}
    if isinstance(function, Batched):
        return {**(describe_code(function.function) or {}), "block_size": function.block_size}
    if isinstance(function, functools.partial):
        arguments = digest_value([function.args, function.keywords])
        return {**(describe_code(function.func) or {}), "arguments": arguments}
    function = inspect.unwrap(getattr(function, "py_func", function))
    if not inspect.isroutine(function):
        function = type(function).__call__
    code = getattr(function, "__code__", None)
    name = getattr(function, "__name__", type(function).__name__)
    return {"name": name, "source": _digest(_source(code) if code else name)}


def describe_surroundings(*functions: Any) -> dict[str, str]:
    """Digests of the helpers and constants that functions reach by name, outside libraries."""
    found: dict[str, str] = {}
    seen: set[int] = set()
    queue = deque(functions)
    while queue and len(found) < _MOST_SURROUNDINGS:
        for name, value in _named_by(queue.popleft()):
            if isinstance(value, _CONSTANTS):
                found.setdefault(name, digest_value(value))
            elif callable(value) and id(value) not in seen and _is_users(value):
                seen.add(id(value))
                found.setdefault(name, _digest(repr(describe_code(value))))
                queue.append(value)
    return found


def _is_users(function: Any) -> bool:
    inner = getattr(function, "py_func", function)
    if isinstance(inner, Batched | functools.partial):
        return True
    file = getattr(getattr(inner, "__code__", None), "co_filename", "site-packages")
    return "site-packages" not in file and not file.startswith(sysconfig.get_path("stdlib"))


def _named_by(function: Any) -> list[tuple[str, Any]]:
    if function is None or hasattr(function, "fingerprint"):
        return _named_by(function.summary) if hasattr(function, "summary") else []
    if isinstance(function, Batched | functools.partial):
        return _named_by(function.function if isinstance(function, Batched) else function.func)
    function = getattr(function, "py_func", function)
    if inspect.ismethod(function) or not inspect.isroutine(function):
        owner = getattr(function, "__self__", function)
        attributes = {**vars(type(owner)), **getattr(owner, "__dict__", {})}
        return [(f"self.{k}", v) for k, v in attributes.items() if not k.startswith("__")]
    if not inspect.isfunction(function):
        return []
    code, names = function.__code__, _names_in(function.__code__)
    named = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that has no value yet
            named[name] = cell.cell_contents
    for stem, module in list(named.items()):
        if inspect.ismodule(module):
            named |= {
                f"{stem}.{name}": vars(module)[name] for name in names if name in vars(module)
            }
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return [
        *named.items(),
        *((f"default {i} of {code.co_name}", v) for i, v in enumerate(defaults)),
    ]


def _names_in(code: CodeType) -> list[str]:
    inner = (value for value in code.co_consts if isinstance(value, CodeType))
    return [*code.co_names, *(name for part in inner for name in _names_in(part))]


def _source(code: CodeType) -> str:
    """The text of a function alone: the rest of a lambda's line may hold the budget."""
    text = "".join(linecache.getlines(code.co_filename))
    nodes = _functions_in(text).get((code.co_name, code.co_firstlineno))
    return "\n".join(map(ast.unparse, nodes)) if nodes else _bytecode(code)


@functools.lru_cache(maxsize=16)
def _functions_in(text: str) -> dict[tuple[str, int], list[ast.AST]]:
    try:
        tree = ast.parse(text)
    except SyntaxError:  # a notebook cell with magics
        return {}
    found: dict[tuple[str, int], list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            place = ("<lambda>", node.lineno)
        elif isinstance(node, ast.FunctionDef):
            place = (node.name, min([node.lineno, *(part.lineno for part in node.decorator_list)]))
        else:
            continue
        found.setdefault(place, []).append(node)
    return found


def _bytecode(code: CodeType) -> str:
    constants = [
        _bytecode(value) if isinstance(value, CodeType) else digest_value(value)
        for value in code.co_consts
    ]
    return repr((code.co_code, code.co_names, constants))


def digest_value(value: Any) -> str:
    if hasattr(value, "to_csv"):
        return _digest(value.to_csv())
    if isinstance(value, Mapping):
        return digest_value(sorted(value.items(), key=lambda item: str(item[0])))
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "O":
            return digest_value(value.tolist())
        return _digest(f"{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}")
    if isinstance(value, list | tuple):
        return _digest(repr([digest_value(part) for part in value]))
    if isinstance(value, set | frozenset):
        return _digest(repr(sorted(map(digest_value, value))))
    return _digest(repr(describe_code(value) if inspect.isfunction(value) else label(value)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
