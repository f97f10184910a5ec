# Holds Python just before it opens the entry file: see warm_linux.go.
import sys


def wait() -> None:
    import os

    fresh = "gc" not in sys.modules
    import gc

    if fresh:
        del sys.modules["gc"]

    # The first compilation is the slowest, so it is done here.
    compile("for i in range(1): print(f'{i}', [i * 2.0], sep='')", "", "exec")
    # Python is about to ask whether the entry file is a zip archive.
    sys.path_importer_cache[os.path.abspath(sys.argv[0])] = None
    # Python collects garbage several times as it exits. Let it skip all this.
    gc.freeze()
    # But not the program's globals, whose finalisers that collection runs.
    main = type(sys)("__main__")
    vars(main).update(vars(sys.modules["__main__"]))
    sys.modules["__main__"] = main

    os.write(4, b".")
    os.close(4)
    message = b""
    while chunk := os.read(3, 4096):
        message += chunk
    os.close(3)

    count, *fields = map(os.fsdecode, message.split(b"\0"))
    args = fields[: int(count)]
    sys.argv += args
    getattr(sys, "orig_argv", []).extend(args)
    for pair in fields[int(count) :]:
        name, _, value = pair.partition("=")
        os.environ[name] = value


def wait_last() -> None:
    site = sys.modules["site"]
    last_step = site.execusercustomize

    def then_wait() -> None:
        vars(site)["execusercustomize"] = last_step
        last_step()
        wait()

    if site.ENABLE_USER_SITE:
        vars(site)["execusercustomize"] = then_wait
    else:
        wait()


def vanish() -> None:
    import os

    here, _, rest = os.environ.pop("PYTHONPATH").partition(":")
    if rest:
        os.environ["PYTHONPATH"] = rest
    sys.path.remove(here)
    sys.path_importer_cache.pop(here, None)
    del sys.modules["sitecustomize"]


vanish()
try:
    # The system's own takes this module's place. If there is none, the site
    # module expects the ImportError.
    import sitecustomize  # noqa: F401
finally:
    wait_last()
