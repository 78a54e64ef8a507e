"""The user's Python, named as `model.py:simulate` and imported as a module that workers find."""

import functools
import importlib
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from retrodict.errors import Error, ProblemError, suggestion

_REFERENCE = re.compile(r"(.+\.py|[\w.]+):([^\W\d][\w.]*)")
# The modules that came from problems' folders, by name.
_imported: set[str] = set()


def is_reference(value: object) -> bool:
    return isinstance(value, str) and bool(_REFERENCE.fullmatch(value))


def forget_code() -> None:
    """Another problem may have a model.py of its own, and this one's may have been edited."""
    while _imported:
        if module := sys.modules.pop(_imported.pop(), None):
            # Under a name that cannot be imported, it travels to workers whole.
            module.__name__ += " (earlier)"
    importlib.invalidate_caches()


def load_code(reference: Any) -> Any:
    """What `file.py:name`, from the current folder, or `package.module:name` stands for."""
    if not is_reference(reference):
        raise ProblemError(f"Name your Python as in 'model.py:simulate', not {reference!r}.")
    source, _, name = reference.rpartition(":")
    module = _import_file(Path(source)) if source.endswith(".py") else _import(source, Path.cwd())
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [key for key, value in vars(module).items() if not isinstance(value, ModuleType)]
        hint = suggestion(name, (key for key in own if not key.startswith("_")))
        raise ProblemError(f"{source} defines no {name!r}.{hint}") from None


def _import_file(file: Path) -> ModuleType:
    file = file.expanduser().resolve()
    if not file.is_file():
        hint = suggestion(file.name, (path.name for path in file.parent.glob("*.py")))
        raise ProblemError(f"There is no file {file}.{hint}")
    is_usable = "." not in file.stem and file.stem not in sys.stdlib_module_names
    module = _import(file.stem, file.parent) if is_usable else None
    if module is None or Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise ProblemError(
            f"Python cannot import {file.name} by the name {file.stem!r}, which has a dot or "
            "belongs to another module. Rename the file."
        )
    return module


def _import(name: str, folder: Path) -> ModuleType:
    # As for a script, its folder comes first. Workers are given the same path.
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    before = {module.partition(".")[0] for module in sys.modules}
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise mistake_in_code(error, f"Importing {name}", folder) from error
    finally:
        for module_name, module in list(sys.modules.items()):
            top = module_name.partition(".")[0]
            file = Path(getattr(module, "__file__", None) or "") if top not in before else Path()
            if file == folder / f"{top}.py" or file.is_relative_to(folder / top):
                _imported.add(module_name)


def mistake_in_code(error: BaseException, doing: str, folder: Path) -> ProblemError:
    """The error with the user's own last line, in place of a traceback through ours."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).is_relative_to(folder)
        and not {"site-packages", "retrodict"} & set(Path(frame.filename).relative_to(folder).parts)
    ]
    place = f" in {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
    kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
    return ProblemError(f"{doing} failed{place}: {kind}{error}")
