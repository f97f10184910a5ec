"""What a cell's "!" and "%" lines do. Package notebook turns them into calls of these functions.

The kernel loads this as the module sluice_lines, for the first cell that has such a line.
"""

from __future__ import annotations

import ast
import contextlib
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import time as clock
from collections.abc import Callable, Iterator
from typing import Any

# The kernel, and the header of the cell that is running.
kernel: Any = None
header: dict[str, Any] = {}
values: list[object] = []


class UsageError(Exception):
    """A notebook line was given something that it cannot use."""


def begin(program: bytes, name: str) -> tuple[str, bytes]:
    """Takes a program apart, into the cell as it was written and the Python to run."""
    global header
    line, _, code = program[1:].partition(b"\n")
    header = json.loads(line)
    if error := header.get("error"):
        text = "".join(io.StringIO(header["source"], None).readlines()[error["line"] - 1 : error["line"]])
        raise SyntaxError(error["message"], (name, error["line"], error["column"], text))
    return header["source"], code


def adapt(tree: ast.Module, shows_value: bool) -> bool:
    """Puts the statements that are timed or captured inside what does so, and tells if the cell still has a value."""
    wrappers = header.get("wrappers", [])
    if wrappers and shows_value:
        # The last expression may end up inside a wrapper, so its value is put aside.
        last: Any = tree.body[-1]
        if all(w["kind"] == "time" or not (w["rest"] or w["line"] == last.lineno) for w in wrappers):
            last.value = call("values.append", last, last.value)
        else:
            shows_value = False
    lines = blocks(tree)
    for wrapper in reversed(wrappers):
        wrap(tree.body if wrapper["rest"] else lines.get(wrapper["line"], []), wrapper)
    if wrappers and shows_value:
        tree.body.append(ast.copy_location(ast.Expr(call("values.pop", last)), last))
    ast.fix_missing_locations(tree)
    # A traceback shows the line as it was written, in which the columns of the Python mean nothing.
    rewritten = set(header.get("rewritten", ()))
    node: Any
    for node in ast.walk(tree):
        if getattr(node, "lineno", 0) in rewritten:
            node.col_offset = node.end_col_offset = -1
    return shows_value


def blocks(tree: ast.Module) -> dict[int, list[ast.stmt]]:
    """Returns, by line, the outermost block that has a statement which starts there."""
    found: dict[int, list[ast.stmt]] = {}
    for node in ast.walk(tree):
        for _, block in ast.iter_fields(node):
            for statement in block if isinstance(block, list) else ():
                if isinstance(statement, ast.stmt):
                    found.setdefault(statement.lineno, block)
    return found


def call(function: str, at: ast.stmt, *args: ast.expr, **options: object) -> ast.expr:
    callee: ast.expr = ast.Call(ast.Name("__import__", ast.Load()), [ast.Constant("sluice_lines")], [])
    for name in function.split("."):
        callee = ast.Attribute(callee, name, ast.Load())
    constants: dict[str, Any] = options
    keywords = [ast.keyword(name, ast.Constant(value)) for name, value in constants.items()]
    return ast.copy_location(ast.Call(callee, list(args), keywords), at)


def wrap(block: list[ast.stmt], wrapper: dict[str, Any]) -> None:
    line, options = wrapper["line"], wrapper["options"] or {}
    chosen = [i for i, s in enumerate(block) if (s.lineno > line if wrapper["rest"] else s.lineno == line)]
    if not chosen:
        return
    span = slice(chosen[0], chosen[-1] + 1)
    first = block[span.start]
    replacement: list[Any]
    if wrapper["kind"] == "timeit":
        function: Any = ast.parse("def __timed__(): pass").body[0]
        function.body = block[span]
        replacement = [function]
        replacement.append(ast.Expr(call("timeit", first, ast.Name("__timed__", ast.Load()), **options)))
        replacement.append(ast.Delete([ast.Name("__timed__", ast.Del())]))
    else:
        replacement = [ast.With([ast.withitem(call(wrapper["kind"], first, **options))], block[span])]
    block[span] = [ast.copy_location(statement, first) for statement in replacement]


def either(expanded: Callable[[], object], literal: Callable[[], object]) -> object:
    """Runs a line with its Python values, or as it was written if one of them does not exist."""
    try:
        return expanded()
    except (NameError, AttributeError) as error:
        # Any deeper than the line itself, the values were there and the line has begun.
        if error.__traceback__ and error.__traceback__.tb_next and error.__traceback__.tb_next.tb_next:
            raise
    return literal()


def is_redirected(stream: Any, fd: int) -> bool:
    try:
        return bool(stream.fileno() != fd)
    except (AttributeError, OSError, ValueError):
        return True


def start(command: list[str], keep_out: bool = False, keep_err: bool = False) -> tuple[int, str, str]:
    """Runs a program. The output that is not kept goes where the cell's does, as it is written."""
    for stream in sys.stdout, sys.stderr:
        stream.flush()
    done = subprocess.run(
        command,
        stdout=subprocess.PIPE if keep_out or is_redirected(sys.stdout, 1) else None,
        stderr=subprocess.PIPE if keep_err or is_redirected(sys.stderr, 2) else None,
        check=False,
    )
    out, err = ((text or b"").decode("utf-8", "replace") for text in (done.stdout, done.stderr))
    if not keep_out:
        sys.stdout.write(out)
    if not keep_err:
        sys.stderr.write(err)
    return done.returncode, out, err


def shell(command: str) -> list[str]:
    return [shutil.which("bash", path=os.defpath) or "/bin/sh", "-c", "--", command]


def system(command: str) -> None:
    kernel.globals["_exit_code"], _, _ = start(shell(command))


def pip(command: str) -> None:
    system(f"{shlex.quote(sys.executable)} -m {command}")


class Lines(list[str]):
    """A command's output, with the attributes of IPython's SList."""

    s = spstr = property(" ".join)
    n = nlstr = property("\n".join)
    l = property(list)  # noqa: E741

    def grep(self, pattern: str, prune: bool = False) -> Lines:
        import re

        return Lines(line for line in self if bool(re.search(pattern, line, re.IGNORECASE)) != prune)


def output(command: str) -> Lines:
    done = subprocess.run(shell(command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    kernel.globals["_exit_code"] = done.returncode
    return Lines(done.stdout.decode("utf-8", "replace").splitlines())


def script(args: str) -> None:
    import tempfile

    how = header["script"]
    # On standard input, the script would be read by its own commands.
    with tempfile.NamedTemporaryFile(prefix=".sluice-", suffix=".sh") as file:
        file.write(header.get("body", "").encode())
        file.flush()
        status, out, err = start([*how["command"], file.name, *shlex.split(args)], bool(how["out"]), bool(how["err"]))
    kernel.globals.update({name: text for name, text in ((how["out"], out), (how["err"], err)) if name})
    if status and how["check"]:
        raise subprocess.CalledProcessError(status, "%%" + how["command"][0])


def write_file(path: str, mode: str) -> None:
    path = os.path.expanduser(path)
    verb = "Writing" if not os.path.exists(path) else "Appending to" if mode == "a" else "Overwriting"
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, mode + "b") as file:
        file.write(header.get("body", "").encode())
    sys.path_importer_cache.clear()
    print(verb, path)


def show(media: str) -> None:
    kernel.display({"text/plain": f"<{media}>", media: header.get("body", "")}, raw=True)


def chdir(path: str, quiet: str = "") -> None:
    kernel.move(kernel.last_folder if path == "-" else os.path.expandvars(os.path.expanduser(path or "~")))
    if not quiet:
        print(os.getcwd())


def getcwd() -> str:
    return os.getcwd()


def getenv(name: str = "") -> object:
    if name and name not in os.environ:
        raise UsageError(f"the environment has no variable {name}")
    return os.environ[name] if name else dict(os.environ)


def setenv(name: str, value: str) -> None:
    os.environ[name] = value
    print(f"env: {name}={value}")


def run(command: str) -> None:
    """Runs a file as a script, and keeps the names that it defines."""
    import runpy

    _, path, *args = shlex.split(command)
    path = os.path.expanduser(path)
    if not os.path.exists(path) and os.path.exists(path + ".py"):
        path += ".py"
    argv, folder = sys.argv, os.path.dirname(os.path.abspath(path))
    sys.argv = [path, *args]
    sys.path.insert(0, folder)
    try:
        names = runpy.run_path(path, run_name="__main__")
        kernel.globals.update({name: value for name, value in names.items() if not name.startswith("__")})
    except SystemExit as leaving:
        if leaving.code:
            raise
    finally:
        sys.argv = argv
        with contextlib.suppress(ValueError):
            sys.path.remove(folder)


def duration(seconds: float) -> str:
    unit, scale = next(((u, s) for u, s in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if seconds * s >= 0.9995), ("ns", 1e9))
    return f"{seconds * scale:.3g} {unit}" if seconds < 999.5 else f"{seconds:.0f} s"


class time:
    def __enter__(self) -> None:
        self.cpu, self.wall = os.times(), clock.perf_counter()

    def __exit__(self, *_: object) -> None:
        wall, cpu = clock.perf_counter() - self.wall, os.times()
        user, kernel_mode = cpu.user - self.cpu.user, cpu.system - self.cpu.system
        print(f"CPU times: user {duration(user)}, sys: {duration(kernel_mode)}, total: {duration(user + kernel_mode)}")
        print(f"Wall time: {duration(wall)}")


def timeit(function: Callable[[], object], loops: int = 0, runs: int = 7) -> None:
    import statistics
    from timeit import Timer

    timer, runs = Timer(function), max(runs, 1)
    loops = loops or timer.autorange()[0]
    times = [total / loops for total in timer.repeat(runs, loops)]
    counts = f"{runs} run{'s' * (runs > 1)}, {loops:,} loop{'s' * (loops > 1)} each"
    print(f"{duration(statistics.fmean(times))} ± {duration(statistics.pstdev(times))} per loop (mean ± std. dev. of {counts})")


class Captured:
    """What a cell printed under %%capture."""

    stdout = stderr = ""

    def __str__(self) -> str:
        return self.stdout

    def show(self) -> None:
        sys.stdout.write(self.stdout)
        sys.stderr.write(self.stderr)

    __call__ = show


@contextlib.contextmanager
def capture(name: str = "", stdout: bool = True, stderr: bool = True) -> Iterator[None]:
    out, err = io.StringIO(), io.StringIO()
    try:
        with contextlib.redirect_stdout(out if stdout else sys.stdout), contextlib.redirect_stderr(err if stderr else sys.stderr):
            yield
    finally:
        if name:
            captured = kernel.globals[name] = Captured()
            captured.stdout, captured.stderr = out.getvalue(), err.getvalue()
