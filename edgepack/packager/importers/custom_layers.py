"""The user's Python file of custom Keras layers: what it imports, and what it defines."""

import contextlib
import inspect
import modulefinder
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path

from edgepack.runner.base.errors import EdgepackError

# Not the file's own name, which is often that of an installed package, and never "__main__".
_MODULE_NAME = "edgepack_custom_layers"
_FRAMEWORKS = ("keras", "tf_keras", "tensorflow")


def code_files(path: Path) -> list[Path]:
    """The file, and those that it imports from its own folder."""
    if path.is_dir() or path.suffix != ".py":
        raise EdgepackError(
            f"{path} is not a Python file.",
            "Give --custom-layers the .py file that defines the layers, or imports them.",
        )
    finder = modulefinder.ModuleFinder(path=[str(path.parent)])
    # Running the file reports such a fault, with its line.
    with contextlib.suppress(SyntaxError, ValueError, ImportError, OSError):
        finder.run_script(str(path))
    files = (module.__file__ for module in finder.modules.values())  # type: ignore[attr-defined]
    return sorted({path, *(Path(file) for file in files if file)})


@contextlib.contextmanager
def custom_objects(path: Path) -> Iterator[dict[str, object]]:
    """Runs the file, and gives its classes and functions by name.

    Any failure that passes through its code, also later in this context, is reported at that line.
    """
    path = path.absolute()
    files = code_files(path)
    module = types.ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    with _importing_from(path.parent, files), _reporting_errors_in(files):
        sys.modules[_MODULE_NAME] = module
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        own = {name: value for name, value in vars(module).items() if _is_custom(value, files)}
        yield {**{value.__name__: value for value in own.values()}, **own}


def _is_custom(value: object, files: list[Path]) -> bool:
    """Names that the file has merely imported, such as Add or zeros, must keep Keras's meaning."""
    if inspect.isfunction(value):
        return Path(inspect.unwrap(value).__code__.co_filename) in files
    if not inspect.isclass(value) or value.__module__.partition(".")[0] in _FRAMEWORKS:
        return False
    return value.__module__ == _MODULE_NAME or hasattr(value, "get_config")


@contextlib.contextmanager
def _importing_from(folder: Path, files: list[Path]) -> Iterator[None]:
    """As when Python runs a script, but with no __pycache__ left in the user's folder."""
    before = sys.path, sys.dont_write_bytecode
    sys.path, sys.dont_write_bytecode = [str(folder), *sys.path], True
    try:
        yield
    finally:
        sys.path, sys.dont_write_bytecode = before
        names = set(map(str, files))
        for name, module in list(sys.modules.items()):
            if inspect.getattr_static(module, "__file__", None) in names:
                del sys.modules[name]


@contextlib.contextmanager
def _reporting_errors_in(files: list[Path]) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        for cause in reversed(causes_of(error)):
            place = _innermost_place(cause, files)
            if place:
                raise EdgepackError(f"{place}: {_describe(cause)}", _hint(cause)) from None
        raise


def causes_of(error: BaseException) -> list[BaseException]:
    """The error, then the one during which it was raised, and so on."""
    earlier = error.__cause__ or error.__context__
    return [error, *(causes_of(earlier) if earlier else [])]


def _innermost_place(error: BaseException, files: list[Path]) -> str | None:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    own = [f"{file}, line {line}" for file, line in places if Path(file) in files]
    return own[-1] if own else None


def _describe(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return "the file ends the program."
    text = error.msg if isinstance(error, SyntaxError) else plain_text(error)
    return f"{type(error).__name__}: {text}."


def plain_text(error: BaseException) -> str:
    """Keras puts a layer's error between a heading and a list of arguments, in bold."""
    text = str(error).partition("Call arguments received")[0].partition("Arguments received")[0]
    text = text.rpartition("\x1b[1m")[2].partition("\x1b[0m")[0]
    return " ".join(text.split())[:300].rstrip(".")


def _hint(error: BaseException) -> str:
    if isinstance(error, ImportError):
        return (
            "Install that package beside edgepack, or take the import out. Files in the same "
            "folder can be imported by their plain names."
        )
    return (
        "Fix that line of --custom-layers. The file is run like an import, so code that trains "
        "or reads arguments belongs under `if __name__ == '__main__':`."
    )
