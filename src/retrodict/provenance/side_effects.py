"""What the source shows to be no setting: what is written to, only reported, or a time stamp."""

import ast
import functools
import linecache
import re
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType

from retrodict.provenance.source import syntax_of

_MUTATORS = re.compile(r"append|extend|update|setdefault|pop|clear|fill|write_text|write_bytes")
_WRITERS = re.compile(r"save(z|txt)?|to_(csv|json|parquet)")
_WRITING_MODE = re.compile(r"[wax][bt+]*")
_REPORTS = re.compile(
    r"print|(time\.)?sleep|os\.(kill|_exit)|warnings\.warn|sys\.std(out|err)\.(write|flush)"
    r"|(?i:.*log.*)\.(debug|info|warning|error|exception)"
)
_STAMPS = re.compile(
    r"(time\.)?(time|perf_counter|monotonic|process_time)(_ns)?|time\.strftime|.*\.(utc)?now"
    r"|(.*\.)?(default_timer|uuid[14]|mk[ds]temp|getpid|gethostname)"
)
_TEXT_AND_PATHS = {"str", "hex", "strftime", "isoformat", "timestamp", "format", "join", "Path"}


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


def stamps_in(file: str) -> set[str]:
    """The variables that a module only ever sets from the clock, a UUID or the process's id."""
    return _stamps_in("".join(linecache.getlines(file)))


@functools.lru_cache(maxsize=64)
def _stamps_in(text: str) -> set[str]:
    stamps, others = set[str](), set[str]()

    def visit(node: ast.AST) -> None:
        match node:
            case ast.Assign([ast.Name(name)], value) if _is_stamp(value, stamps - others):
                stamps.add(name)
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if len(names) == len(values):
                for target, value in zip(names, values, strict=True):
                    visit(ast.Assign([target], value))
            case ast.Name(name, ast.Store()):
                others.add(name)
            case ast.FunctionDef() | ast.ClassDef():
                pass
            case _:
                for child in ast.iter_child_nodes(node):
                    visit(child)

    with suppress(SyntaxError, RecursionError):
        visit(ast.parse(text))
    return stamps - others


def _is_stamp(node: ast.AST, stamps: set[str]) -> bool:
    """A stamp stays one as text and in a path. A number that is computed from it is a setting."""
    match node:
        case ast.Call(func) if _STAMPS.fullmatch(ast.unparse(func)):
            return True
        case ast.Name(name):
            return name in stamps
        case ast.Call(func, args) if _name(func) in _TEXT_AND_PATHS:
            parts = [func, *args]
        case ast.Attribute(value, attribute) if attribute in _TEXT_AND_PATHS:
            parts = [value]
        case ast.JoinedStr(values):
            parts = values
        case ast.FormattedValue(value) | ast.Subscript(value):
            parts = [value]
        case ast.BinOp(left, ast.Div() | ast.Add(), right):
            parts = [left, right]
        case _:
            parts = []
    return any(_is_stamp(part, stamps) for part in parts)
