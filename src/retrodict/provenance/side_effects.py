"""What a function's source shows to be no setting: what it writes to, and what it only reports."""

import ast
import functools
import re
from collections.abc import Iterator
from types import CodeType

from retrodict.provenance.source import syntax_of

_MUTATORS = re.compile(r"append|extend|update|setdefault|pop|clear|fill|write_text|write_bytes")
_WRITERS = re.compile(r"save(z|txt)?|to_(csv|json|parquet)")
_WRITING_MODE = re.compile(r"[wax][bt+]*")
_REPORTS = re.compile(
    r"print|(time\.)?sleep|os\.(kill|_exit)|warnings\.warn|(?i:.*log.*)\.(debug|info|warning)"
)


@functools.lru_cache(maxsize=1024)
def written_by(code: CodeType) -> set[str]:
    """Counters, caches, buffers and log files, such as `self.calls` and `counts['calls']`."""
    nodes = [node for definition in syntax_of(code) for node in ast.walk(definition)]
    shared = {name for n in nodes if isinstance(n, ast.Global | ast.Nonlocal) for name in n.names}
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    # Where an index is no constant, any entry may be meant.
    entries = {
        re.sub(r"\[(?!'|\d+\]).*", "", target) for node in nodes for target in _targets(node)
    }
    return shared & stored | entries


def _targets(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Attribute | ast.Subscript):
        if not isinstance(node.ctx, ast.Load):
            yield ast.unparse(node)
    elif isinstance(node, ast.Call):
        owner, _, method = ast.unparse(node.func).rpartition(".")
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        texts = (str(part.value) for part in given if isinstance(part, ast.Constant))
        opens = method == "open" and any(map(_WRITING_MODE.fullmatch, texts))
        if opens or _MUTATORS.fullmatch(method):
            yield owner.removeprefix("Path(").removesuffix(")")
        if opens or _WRITERS.fullmatch(method):
            yield from map(ast.unparse, node.args[:1])
        yield from (ast.unparse(keyword.value) for keyword in node.keywords if keyword.arg == "out")


@functools.lru_cache(maxsize=1024)
def only_reported_by(code: CodeType) -> set[str]:
    """The variables and attributes that occur only where it prints, logs, waits or interrupts."""
    definitions = syntax_of(code)
    every = {_name(node) for definition in definitions for node in ast.walk(definition)}
    pending = list(definitions)
    while pending:
        if _is_report(node := pending.pop()):
            pending.extend(filter(_may_compute, ast.walk(node)))
        else:
            every.discard(_name(node))
            pending.extend(ast.iter_child_nodes(node))
    return every


def _may_compute(node: ast.AST) -> bool:
    """As in `if not model.step(): print(...)`, where more happens than the report."""
    if not isinstance(node, ast.Call):
        return isinstance(node, ast.NamedExpr)
    return not _REPORTS.fullmatch(function := ast.unparse(node.func)) and function != "len"


def _name(node: ast.AST) -> str:
    return str(getattr(node, "id", getattr(node, "attr", "")))


def _is_report(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return all(map(_is_report, node.body + node.orelse))
    if isinstance(node, ast.Raise):
        return ast.unparse(node).startswith("raise KeyboardInterrupt")
    if not (isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call)):
        return False
    # What is printed to a file may be a program's input.
    files = {ast.unparse(keyword.value) for keyword in call.keywords if keyword.arg == "file"}
    return bool(_REPORTS.fullmatch(ast.unparse(call.func))) and files <= {"sys.stderr"}
