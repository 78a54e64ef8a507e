"""What a function can reach other than through its arguments. Only this file reads bytecode."""

import dis
import functools
import importlib.util
import random
import sys
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import islice
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
# NumPy's and Python's own, of which the functions in their `random` modules are methods.
GLOBAL_GENERATORS = (np.random.random.__self__, random.random.__self__)  # type: ignore[attr-defined]
# Code that keeps no generator of its own, and is too large to read through.
LIBRARIES = sys.stdlib_module_names | {
    *("numpy", "scipy", "pandas", "pyarrow", "sklearn", "matplotlib", "xarray", "retrodict"),
    *("numba", "llvmlite", "jax", "jaxlib", "torch", "tensorflow", "dask", "distributed"),
}
MOST_OBJECTS = 20_000
# A model may be an installed package, so others are read too, but only their nearest parts.
MOST_INSTALLED_PARTS = 150
_MOST_ITEMS = 2_000
_LEAVES = (bool, int, float, complex, str, bytes, type(None), np.ndarray, np.generic)
# Whether the compiler emits these depends on line breaks and on how a name was imported.
_PADDING = ("NOP", "EXTENDED_ARG", "PUSH_NULL")


class Reference(NamedTuple):
    name: str  # as it is written, such as `model.N`
    value: Any
    variable: tuple[str, str] | None = None  # the module that holds it, and its name there
    attribute: str | None = None  # which attribute of its owner it is
    keys: tuple[Any, ...] = ()  # the constant subscripts that follow it in the code


@dataclass
class Reachable:
    generators: dict[str, Any] = field(default_factory=dict)  # by the variable that holds each
    # Of "numpy.random", "random", "numba" and "torch": libraries with a hidden generator.
    libraries: set[str] = field(default_factory=set)
    # Machine code from outside the well-known libraries, which can crash its process.
    has_native_code: bool = False
    parts: list[Any] = field(default_factory=list)  # all but numbers, text and arrays


def reachable_from(**functions: Any) -> Reachable:
    """Find generators and native code. Stored runs depend on the order: it assigns the seeds."""
    found = Reachable()
    seen: dict[int, Any] = {}
    queue = deque(Reference(*item) for item in functions.items())
    installed_parts = 0
    while queue and len(seen) < MOST_OBJECTS:
        name, value, *_ = queue.popleft()
        if isinstance(value, _LEAVES) or id(value) in seen or value is sys.modules:
            continue
        seen[id(value)] = value
        found.has_native_code |= _is_native(value)
        if library := _hidden_generator_of(value):
            found.libraries.add(library)
        if isinstance(value, GENERATORS):
            if not library and not isinstance(value, random.SystemRandom):
                unique = name if name not in found.generators else f"{name} ({len(seen)})"
                found.generators[unique] = value
        elif (
            not is_installed(value)
            or (installed_parts := installed_parts + 1) <= MOST_INSTALLED_PARTS
        ):
            queue.extend(neighbours(name, value))
    found.parts = list(seen.values())
    return found


def _hidden_generator_of(value: Any) -> str | None:
    for module, generator in zip((np.random, random), GLOBAL_GENERATORS, strict=True):
        if value is module or value is generator:
            return module.__name__
    package = package_of(value) if isinstance(value, ModuleType) else package_of(type(value))
    is_torch = package == "torch" or (callable(value) and package_of(value) == "torch")
    return "torch" if is_torch else "numba" if package == "numba" else None


def _is_native(value: Any) -> bool:
    """Whether it comes from a foreign function interface or an extension module."""
    if not callable(value) and not isinstance(value, ModuleType):
        return False
    # What f2py makes names no module.
    if package_of(value) in ("ctypes", "cffi") or type(value).__name__ == "fortran":
        return True
    file = getattr(sys.modules.get(_module(value)), "__file__", None) or ""
    return package_of(value) not in LIBRARIES and file.endswith(tuple(EXTENSION_SUFFIXES))


def is_installed(value: Any) -> bool:
    """Whether it is code of an installed package, other than those that are never read."""
    if not isinstance(value, FunctionType | ModuleType | type) or package_of(value) in LIBRARIES:
        return False
    return _is_installed_file(getattr(sys.modules.get(package_of(value)), "__file__", None))


def _is_installed_file(file: str | None) -> bool:
    return any(folder in (file or "") for folder in ("site-packages", "dist-packages"))


def _module(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name)


def package_of(value: Any) -> str:
    return _module(value).partition(".")[0]


def home_of(function: FunctionType) -> ModuleType:
    """An empty namesake of the module that wrote it. A wrapper's `__module__` is borrowed."""
    return ModuleType(str(function.__globals__.get("__name__")))


def neighbours(name: str, value: Any) -> Iterator[Reference]:
    """Follow globals, closures, defaults, attributes and containers for one step."""
    if isinstance(value, FunctionType):
        cells = closure_of(value).items()
        yield from (Reference(k, v) for k, v in cells if not isinstance(v, ModuleType))
        if package_of(value) not in LIBRARIES:
            yield from held_by(value)
            yield from mentions(value)
    elif isinstance(value, MethodType | BuiltinMethodType):
        yield Reference(name, value.__self__)
        yield Reference(name, getattr(value, "__func__", None))
    elif isinstance(value, functools.partial):
        yield from (Reference(name, part) for part in (value.func, value.args, value.keywords))
    elif isinstance(value, staticmethod | classmethod):
        yield Reference(name, value.__func__)
    elif isinstance(value, property):
        yield Reference(name, value.fget)
    elif isinstance(value, dict | list | tuple | deque):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        yield from (Reference(f"{name}[{k!r}]", v) for k, v in islice(items, _MOST_ITEMS))
    elif isinstance(value, ModuleType | type):
        if package_of(value) not in LIBRARIES:
            yield from _attributes(name, value)
            yield from (Reference(name, base) for base in getattr(value, "__bases__", ()))
    elif package_of(type(value)) == "numba":
        yield Reference(name, getattr(value, "py_func", getattr(value, "__wrapped__", None)))
    elif package_of(type(value)) not in ("pandas", "logging"):
        yield from _attributes(name, value)
        yield Reference(name, type(value), attribute="__class__")


def _attributes(name: str, owner: Any) -> Iterator[Reference]:
    attributes: dict[str, Any] = {}
    with suppress(Exception):  # a `__getattr__` may raise anything
        attributes |= getattr(owner, "__dict__", {})
        for kind in () if isinstance(owner, type) else type(owner).__mro__:
            slots = vars(kind).get("__slots__", ())
            attributes |= {slot: getattr(owner, slot, None) for slot in slots}
    skipped = ("__builtins__", "__spec__", "__loader__", "__annotations__", "__dataclass_fields__")
    stem = f"{owner.__qualname__}." if isinstance(owner, type) else ""
    for key, part in attributes.items():
        if key not in skipped:
            variable = (
                (_module(owner), stem + key) if isinstance(owner, ModuleType | type) else None
            )
            yield Reference(f"{name}.{key}", part, variable, key)


def held_by(function: FunctionType) -> Iterator[Reference]:
    """A function's own attributes and its default arguments."""
    yield from _attributes(function.__name__, function)
    yield Reference(f"{function.__name__}.__defaults__", function.__defaults__)
    yield from (Reference(*item) for item in (function.__kwdefaults__ or {}).items())


def closure_of(function: FunctionType) -> dict[str, Any]:
    closure = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that has no value yet
            closure[name] = cell.cell_contents
    return closure


def mentions(function: FunctionType) -> Iterator[Reference]:
    """The variables that a function's code names, other than its own, and what it imports."""
    closure, namespace = closure_of(function), function.__globals__
    for opname, name, attributes, keys in read_code(function.__code__).loads:
        variable = None
        if opname == "IMPORT_NAME":
            yield Reference(name, _imported(name, namespace, keys))
            continue
        if name not in (scope := closure if opname == "LOAD_DEREF" else namespace):
            continue
        if scope is namespace:
            variable = (str(namespace.get("__name__")), name)
        value, rest = scope[name], list(attributes)
        # Only the named parts of a module count: `np.sqrt` does not reach `np.random`.
        while isinstance(value, ModuleType) and rest and package_of(value) != "torch":
            name, variable = f"{name}.{rest[0]}", (value.__name__, rest[0])
            value = vars(value).get(rest.pop(0))
        yield Reference(name, value, variable, keys=() if rest else tuple(keys))


def _imported(name: str, namespace: dict[str, Any], members: list[str]) -> Any:
    """The user's own modules are imported now, so that a first call sees what later ones do."""
    with suppress(Exception):  # the function meets the error itself, if it gets that far
        name = importlib.util.resolve_name(name, namespace.get("__package__"))
        if (package := name.partition(".")[0]) not in LIBRARIES:
            spec = importlib.util.find_spec(package)
            if spec and not _is_installed_file(str(spec.origin or spec.submodule_search_locations)):
                __import__(name, fromlist=members)
    return sys.modules.get(name)


@dataclass
class CodeReading:
    """Of a function's code and of all the code nested in it."""

    # How each variable is loaded, its name, and the attributes and constant keys that follow.
    loads: list[tuple[str, str, list[str], list[Any]]] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    # The instructions, in a form that comments, docstrings and layout do not alter.
    steps: list[Any] = field(default_factory=list)


@functools.lru_cache(maxsize=4096)
def read_code(code: CodeType) -> CodeReading:
    reading = CodeReading(steps=[code.co_varnames[: code.co_argcount]])
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    offsets, is_open = [step.offset for step in steps], False
    for i, step in enumerate(steps):
        opname, argument = step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), step.argval
        if step.opcode in dis.hasconst:
            argument = code.co_consts[step.arg or 0]
            parts = argument if isinstance(argument, tuple | frozenset) else [argument]
            reading.texts.update(part for part in parts if isinstance(part, str))
            argument = sorted(map(repr, argument)) if isinstance(argument, frozenset) else argument
        elif step.opcode in dis.hasjrel:
            argument = bisect_left(offsets, argument)
        reading.steps.append((opname, None if isinstance(argument, CodeType) else argument))
        if opname in ("LOAD_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            reading.attributes.add(argument)

        if opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME"):
            reading.loads.append((opname, argument, [], []))
            is_open = True
        elif is_open and opname == "LOAD_ATTR" and not reading.loads[-1][3]:
            reading.loads[-1][2].append(argument)
        elif is_open and opname == "LOAD_CONST" and _is_subscript(steps[i + 1]):
            reading.loads[-1][3].append(argument)
        elif opname == "IMPORT_NAME":
            level, members = steps[i - 2].argval, steps[i - 1].argval
            reading.loads.append((opname, "." * level + argument, [], list(members or ())))
        else:
            is_open = is_open and _is_subscript(step) and steps[i - 1].opname == "LOAD_CONST"
    for inner in (read_code(c) for c in code.co_consts if isinstance(c, CodeType)):
        reading.loads += inner.loads
        reading.attributes |= inner.attributes
        reading.texts |= inner.texts
        reading.steps.append(inner.steps)
    return reading


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]")
