# Runs the entry file beside this one as if it were in the working folder: see entry_linux.go.
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader


class Loader(SourceFileLoader):
    def get_filename(self, name: "str | None" = None) -> str:
        return str(self.path)  # inspect asks for the source by either of the program's names.


def run() -> None:
    name, here, folder = "_sluice_main", os.path.dirname(__file__), os.getcwd()
    source = os.path.join(here, name + ".py")
    loader = Loader(name, source)
    main = type(sys)("__main__")
    vars(main).update(__file__=os.path.join(folder, name + ".py"), __loader__=loader, __builtins__=__builtins__)
    main.__spec__ = ModuleSpec(name, loader)  # multiprocessing's children import the program again, by this name.
    sys.modules["__main__"] = main
    sys.argv[0] = source
    sys.path[:] = [folder, *(path for path in sys.path if path != here), here]
    try:
        exec(compile(loader.get_data(source), source, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        own_frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(own_frames), own_frames)
        sys.exit(1)


run()
