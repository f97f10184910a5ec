"""Runs a session's Python turns as the cells of a notebook.

kernel_linux.go describes the protocol. Every idle session pays for what is
imported here, so most modules wait until a cell needs them.
"""

from __future__ import annotations

import sys

# Until the imports are done, no file of the user's can stand in for a module.
sys.path[:] = [entry for entry in sys.path if entry]

import _ast  # noqa: E402
import _thread  # noqa: E402
import builtins  # noqa: E402
import io  # noqa: E402
import linecache  # noqa: E402
import os  # noqa: E402
import signal  # noqa: E402
import site  # noqa: E402
import traceback  # noqa: E402

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
    from typing import Any

# The sources of the modules that few cells need, after the kernel's own: see kernel_linux.go.
SOURCES = dict(zip(("sluice_lines", "sluice_charts"), globals().pop("MODULES")))
REQUESTS, REPLIES = 3, 4
CELL, RESEED = 1, 3
DATA, RESULT, DISPLAY, VALUE, EXCEPTION, PART = 64, 68, 69, 70, 71, 72
CHUNK = 60 << 10
MAX_RESULTS, MAX_RESULT_BYTES, MAX_TEXT = 64, 16 << 20, 64 << 10
MAX_ROWS, MAX_TABLE_ROWS, MAX_TABLE_CELLS = 1000, 100_000, 500_000
TABLE, CHART = "application/vnd.sluice.table+json", "application/vnd.sluice.chart+json"
ONLY_AST, TOP_LEVEL_AWAIT, COROUTINE = 0x400, 0x2000, 0x80

REPR_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
}
BINARY = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
# What a token is made of. Half of one would pass DLP unmasked.
WORD = "".join(chr(c) for c in range(33, 127) if chr(c) not in ",\\")


def say(text: str) -> None:
    """Writes to standard error, wherever the cell has pointed it."""
    try:
        sys.stderr.write(text)
    except Exception:
        pass


def own_module(name: str) -> Any:
    if name not in sys.modules:
        module = type(sys)(name)
        exec(compile(SOURCES[name], "<kernel>", "exec", dont_inherit=True), vars(module))
        sys.modules[name] = module
    return sys.modules[name]


def clip(text: str) -> str:
    """Keeps both ends of a long text, cutting between words."""
    if len(text) <= MAX_TEXT:
        return text
    head, tail = text[: MAX_TEXT // 2], text[-MAX_TEXT // 2 :]
    return head.rstrip(WORD).rstrip() + " ... " + tail.lstrip(WORD).lstrip()


def encode(media: str, content: object) -> bytes:
    if isinstance(content, (bytes, bytearray, memoryview)):
        return bytes(content)
    if not isinstance(content, str):
        import json

        # JSON has no NaN or infinity.
        finite = json.loads(json.dumps(content, default=plain_value), parse_constant=lambda _: None)
        content = json.dumps(finite, separators=(",", ":"))
    elif media in BINARY:
        import binascii

        return binascii.a2b_base64(content)
    return content.encode("utf-8", "replace")


def is_a(value: object, module: str, name: str) -> bool:
    """Is isinstance, for a class that may not have been imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def call_repr(value: object, name: str, **arguments: None) -> Any:
    # Looking on the type passes over classes, and objects that claim every attribute.
    if not callable(getattr(type(value), name, None)):
        return None
    try:
        content = getattr(value, name)(**arguments)
    except Exception as error:
        say(f"sluice: {name} failed: {error!r}\n")
        return None
    return content[0] if isinstance(content, tuple) and content else content


def is_wanted(form: str) -> bool:
    """Tells whether the cell has asked for one of the forms that most clients have no use for."""
    return form in os.environ.get("SLUICE_DISPLAY_FORMS", "").replace(",", " ").split()


def plain_value(value: Any) -> object:
    """Gives JSON what it has no form for. NumPy's arrays and numbers have tolist."""
    return value.tolist() if hasattr(type(value), "tolist") else str(value)


def table_of(frame: Any, rows: int) -> object:
    import json

    head = frame.head(rows)
    table = json.loads(head.to_json(orient="split", date_format="iso", default_handler=str, double_precision=15))
    # pandas rounds to a number of decimal places, which turns a small number into zero.
    for row, cells in zip(table["data"], head.itertuples(index=False, name=None)):
        row[:] = [cell if isinstance(cell, float) else written for written, cell in zip(row, cells)]
    return {**table, "total_rows": len(frame)}


def chart_of(figure: object) -> object:
    try:
        return own_module("sluice_charts").describe(figure)
    except Exception as error:  # The picture is still worth having.
        say(f"sluice: the figure has no chart data: {error!r}\n")
        return None


def forms(value: Any) -> dict[str, object]:
    """Returns a value in each form that it offers, by media type."""
    found: dict[str, object] = {"text/plain": repr(value)}
    if is_a(value, "matplotlib.figure", "Figure"):
        png = io.BytesIO()
        try:
            value.savefig(png, format="png", bbox_inches="tight")
            if is_wanted("chart"):
                found[CHART] = chart_of(value)
        finally:
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                pyplot.close(value)
        return {**found, "image/png": png.getvalue()}
    if isinstance(value, (dict, list)) and is_wanted("json"):
        try:
            found["application/json"] = encode("", value)
        except (TypeError, ValueError, RecursionError):  # It holds itself, or has keys that JSON cannot.
            pass
    if is_a(value, "pandas", "Series"):
        value = value.to_frame()
    if is_a(value, "pandas", "DataFrame"):
        try:
            if is_wanted("table"):
                found[TABLE] = table_of(value, min(MAX_TABLE_ROWS, MAX_TABLE_CELLS // max(len(value.columns), 1)))
            else:
                found["application/json"] = table_of(value, MAX_ROWS)
        except (ValueError, OverflowError) as error:
            say(f"sluice: the table has no JSON form: {error}\n")
    for media, method in REPR_METHODS.items():
        found[media] = call_repr(value, method) or found.get(media)
    own = call_repr(value, "_repr_mimebundle_", include=None, exclude=None)
    return {**found, **own} if isinstance(own, dict) else found


def describe(error: BaseException) -> tuple[str, str]:
    """Returns an error's message, and its traceback without the kernel's frames."""
    report = traceback.TracebackException.from_exception(error)
    # Before the cell's first frame comes only what ran it.
    del report.stack[: next((i for i, f in enumerate(report.stack) if f.filename.startswith("<cell ")), 0)]
    pending = [report]
    for link in pending:
        link.stack[:] = [frame for frame in link.stack if frame.filename != "<kernel>"]
        pending += filter(None, [link.__cause__, link.__context__, *(getattr(link, "exceptions", None) or ())])
    return clip(str(report)), clip("".join(report.format()))


class Reply:
    """What a cell has displayed. It is sent at the end, when no interrupt can tear it."""

    def __init__(self) -> None:
        self.bundles: list[tuple[int, dict[str, bytes]]] = []
        self.size = 0
        self.warned = False

    def show(self, kind: int, offered: dict[str, object]) -> None:
        parts = {"text/plain": encode("", clip(str(offered.get("text/plain", ""))))}
        parts.update((m, encode(m, c)) for m, c in offered.items() if c is not None and m not in parts)
        # The last place is kept for the cell's value.
        room = len(self.bundles) < MAX_RESULTS - (kind != VALUE)
        kept = {}
        for media, content in parts.items():
            if room and self.size + len(content) <= MAX_RESULT_BYTES:
                self.size += len(content)
                kept[media] = content
            elif not self.warned:
                self.warned = True
                say(f"sluice: a turn returns at most {MAX_RESULTS} results and {MAX_RESULT_BYTES >> 20} MiB: the rest was dropped\n")
        if "text/plain" in kept:
            self.bundles.append((kind, kept))

    def is_half_empty(self) -> bool:
        return len(self.bundles) < MAX_RESULTS // 2 and self.size < MAX_RESULT_BYTES // 2

    def fail(self, error: BaseException) -> None:
        try:
            message, text = describe(error)
        except Exception:  # the cell has broken something that tracebacks need
            message, text = "", type(error).__name__ + "\n"
        if not is_wanted("error"):  # a client that shows errors itself would show it twice
            say(text)
        parts = {"name": type(error).__name__, "message": message, "traceback": text}
        self.bundles.append((EXCEPTION, {name: encode("", part) for name, part in parts.items()}))

    def send(self, status: int) -> None:
        out = bytearray()

        def record(kind: int, payload: bytes = b"") -> None:
            out.extend(bytes([kind]) + len(payload).to_bytes(4, "big") + payload)

        for kind, parts in self.bundles:
            record(kind)
            for name, content in parts.items():
                record(PART, encode("", str(name))[:CHUNK])
                for at in range(0, len(content), CHUNK):
                    record(DATA, content[at : at + CHUNK])
        record(RESULT, b"%d%s" % (status, b"" if _thread._count() else b" idle"))
        rest = memoryview(out)
        while rest:
            rest = rest[os.write(REPLIES, rest) :]


class Imports:
    """Sees each import first, to notice new packages and to take over how some libraries display things."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.user_site = site.getusersitepackages() if site.ENABLE_USER_SITE else ""
        self.seen = self.stamp()
        self.patches = {
            "matplotlib.pyplot": self.patch_pyplot,
            "PIL.Image": self.patch_pillow,
            "IPython.core.display_functions": self.patch_ipython,
        }

    def stamp(self) -> int:
        try:
            return os.stat(self.user_site).st_mtime_ns
        except OSError:
            return 0

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is None and self.seen != (stamp := self.stamp()):
            self.seen = stamp
            if self.user_site not in sys.path:
                system = (i for i, entry in enumerate(sys.path) if str(entry).endswith("-packages"))
                sys.path.insert(next(system, len(sys.path)), self.user_site)
            sys.path_importer_cache.pop(self.user_site, None)
            site.addsitedir(self.user_site)
        if name not in self.patches:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_patch(module: ModuleType) -> None:
                load(module)
                self.patches[name](module)

            vars(spec.loader)["exec_module"] = load_and_patch
        return spec

    def patch_pyplot(self, module: Any) -> None:
        module.show = lambda *_, **__: self.kernel.show_figures()

    def patch_pillow(self, module: Any) -> None:
        import functools

        save = module.Image.save

        @functools.wraps(save)
        def save_and_show(image: Any, fp: object, *arguments: object, **options: object) -> None:
            save(image, fp, *arguments, **options)
            # A cell that saves many images keeps room for what it displays on purpose.
            if isinstance(fp, (str, os.PathLike)) and is_wanted("saved") and self.kernel.reply.is_half_empty():
                self.kernel.display(image)

        module.Image.save = save_and_show
        module.Image.show = lambda image, *_, **__: self.kernel.display(image)

    def patch_ipython(self, module: Any) -> None:
        def display(*values: object, raw: bool = False, display_id: object = None, **_: object) -> object:
            self.kernel.display(*values, raw=raw)
            return module.DisplayHandle(None if display_id is True else display_id) if display_id else None

        module.display = display
        module.publish_display_data = lambda data, *_, **__: self.kernel.display(data, raw=True)


class Kernel:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.globals = vars(sys.modules["__main__"])
        self.reply = Reply()
        self.running = False
        self.had_input = False
        # The kernel's own pipes, while a concurrent cell's have their numbers.
        self.own_output: dict[int, int] = {}
        self.loop: Any = None
        # The folder from which modules are imported, and the one before it.
        self.folder = self.last_folder = os.getcwd()
        # A wrapper of standard output closes it when collected, so each is kept.
        self.wrappers: set[object] = set()

    def serve(self) -> None:
        os.set_inheritable(REQUESTS, False)
        os.set_inheritable(REPLIES, False)
        sys.path.insert(0, self.folder)
        sys.meta_path.insert(0, Imports(self))
        vars(builtins)["display"] = self.display
        with open(REQUESTS, "rb") as requests:
            while header := requests.read(5):
                payload = requests.read(int.from_bytes(header[1:], "big"))
                if header[0] == CELL:
                    self.turn(payload)
                elif header[0] == RESEED:
                    reseed()

    def move(self, path: str | bytes) -> None:
        """Changes the working directory, which is also where imports are looked for first."""
        os.chdir(path)
        if os.getcwd() != self.folder:
            self.last_folder, self.folder = self.folder, os.getcwd()
            sys.path[:] = [self.folder, *(entry for entry in sys.path if entry != self.last_folder)]

    def interrupt(self, *_: object) -> None:
        if self.running or os.getpid() != self.pid:
            raise KeyboardInterrupt

    def display(self, *values: Any, raw: bool = False) -> None:
        """Adds values to the turn's results. With raw, each is a dict of content by media type."""
        for value in values:
            self.reply.show(DISPLAY, value if raw else forms(value))

    def show_figures(self) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            try:
                self.display(*[pyplot.figure(number) for number in pyplot.get_fignums()])
            finally:
                pyplot.close("all")

    def turn(self, request: bytes) -> None:
        status = 0
        try:
            try:
                name, code = self.prepare(request)
                self.running = True
                self.execute(name, code)
            except SystemExit as leaving:
                if isinstance(leaving.code, int):
                    status = leaving.code & 0xFF
                elif leaving.code is not None:
                    status = 1
                    say(f"{leaving.code}\n")
            finally:
                self.running = False
        except BaseException as error:
            status, self.running = 1, False
            self.reply.fail(error)
        for stream in sys.stdout, sys.stderr:
            try:
                stream.flush()
            except Exception:
                pass
        if os.getpid() != self.pid:
            os._exit(status)  # the child of a fork ends with the cell, as it would with a script
        reply, self.reply = self.reply, Reply()
        reply.send(status)

    def prepare(self, request: bytes) -> tuple[str, bytes]:
        """Gives the process the turn's input, arguments and variables."""
        number, stdin, output, folder, arg_count, env_count, rest = request.split(b"\0", 6)
        *fields, code = rest.split(b"\0", int(arg_count) + int(env_count))
        name = f"<cell {int(number)}>"
        sys.argv = [name, *map(os.fsdecode, fields[: int(arg_count)])]
        for pair in fields[int(arg_count) :]:
            variable, is_set, value = pair.partition(b"=")
            if is_set:
                os.environb[variable] = value
            else:
                os.environb.pop(variable, None)
        if stdin or self.had_input or getattr(sys.stdin, "closed", True):
            self.had_input = bool(stdin)
            # The pipe may have lost its writer already.
            move_descriptor(os.open(stdin or os.devnull, os.O_RDONLY | os.O_NONBLOCK), 0)
            os.set_blocking(0, True)
            sys.stdin = open(0, encoding="utf-8", errors="surrogateescape", closefd=False)
        self.redirect_output(output)
        self.mend_output("stdout", 1)
        self.mend_output("stderr", 2)
        # The last cell may have set a handler of its own, or written a module.
        signal.signal(signal.SIGINT, self.interrupt)
        if folder:
            self.move(folder)
        sys.path_importer_cache.pop(self.folder, None)
        return name, code

    def redirect_output(self, folder: bytes) -> None:
        """Writes to the pipes in a folder from now on, or with none to the kernel's own again."""
        for fd, pipe in (1, b"/out"), (2, b"/err"):
            if folder:
                if fd not in self.own_output:
                    self.own_output[fd] = os.dup(fd)
                move_descriptor(os.open(folder + pipe, os.O_WRONLY), fd)
            elif fd in self.own_output:
                move_descriptor(self.own_output.pop(fd), fd)

    def mend_output(self, name: str, fd: int) -> None:
        stream = getattr(sys, name, None)
        if not isinstance(stream, io.TextIOWrapper):
            return
        try:
            if stream.closed:
                fresh = open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)
                vars(sys).update({name: fresh, f"__{name}__": fresh})
            elif stream.fileno() == fd:
                self.wrappers.add(stream)
        except (OSError, ValueError):  # it has no descriptor
            pass

    def execute(self, name: str, code: bytes) -> None:
        lines = written = None
        if code.startswith(b"\0"):
            lines = own_module("sluice_lines")
            lines.kernel = self
            written, code = lines.begin(code, name)
        source = code.decode("utf-8-sig", "replace")
        linecache.cache[name] = (len(source), None, io.StringIO(written or source, None).readlines(), name)
        flags = TOP_LEVEL_AWAIT
        tree: Any = compile(code, name, "exec", flags | ONLY_AST, dont_inherit=True)
        last = None
        has_value = bool(tree.body) and isinstance(tree.body[-1], _ast.Expr) and not silenced(source, tree.body[-1])
        if lines:
            has_value = lines.adapt(tree, has_value)
        if has_value:
            last = compile(_ast.Expression(tree.body.pop().value), name, "eval", flags, dont_inherit=True)
        try:
            if tree.body:
                self.evaluate(compile(tree, name, "exec", flags, dont_inherit=True))
            if last and (value := self.evaluate(last)) is not None:
                self.globals["_"] = value
                self.reply.show(VALUE, forms(value))
        except KeyboardInterrupt:
            # Drawing could take longer than an interrupted kernel is given.
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                pyplot.close("all")
            raise
        finally:
            self.show_figures()

    def evaluate(self, code: CodeType) -> Any:
        value = eval(code, self.globals)
        if not code.co_flags & COROUTINE:
            return value
        import asyncio

        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        except KeyboardInterrupt:
            if task.cancel():
                self.loop.run_until_complete(asyncio.wait([task]))
            raise


def move_descriptor(fd: int, to: int) -> None:
    if fd != to:
        os.dup2(fd, to)
        os.close(fd)
    os.set_inheritable(to, True)


def silenced(source: str, statement: Any) -> bool:
    """Tells whether a semicolon follows a statement."""
    line = b"".join(source.encode().splitlines()[statement.end_lineno - 1 : statement.end_lineno])
    return line[statement.end_col_offset :].lstrip().startswith(b";")


def reseed() -> None:
    """Keeps the copies of a checkpoint from drawing the same numbers."""
    for name in "random", "numpy.random":
        if seed := getattr(sys.modules.get(name), "seed", None):
            seed()
    if ssl := sys.modules.get("_ssl"):
        ssl.RAND_add(os.urandom(48), 48.0)


Kernel().serve()
