"""Finding the user's own files that some code needs, from its syntax and without running it."""

import ast
import os
import site
import sys
import sysconfig
import tokenize
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import distributions
from pathlib import Path

from hbounds.core.errors import InputError
from hbounds.core.files import sha256

FrozenModule = tuple[str, str, str]  # its dotted name, its path and its source

# A library may open these in C, where the audit hook of watching.py does not see it.
ARRAY_SUFFIXES = (
    *(".pt", ".pth", ".ckpt", ".safetensors"),
    *(".npy", ".npz", ".h5", ".hdf5", ".parquet"),
)
# Never a user's own, even when installed from a checkout.
_LIBRARIES = {"hbounds", "torch", "numpy", "scipy", "sklearn", "pandas", *sys.stdlib_module_names}
_IMPORT_FUNCTIONS = ("import_module", "__import__")


def read_source(path: Path) -> str:
    """The text of a Python file, which must parse."""
    try:
        with tokenize.open(path) as stream:
            source = stream.read()
        ast.parse(source, path.name)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path}: is not valid Python: {error}") from None
    return source


def is_installed(path: str) -> bool:
    """Whether a file belongs to Python or to a package that pip has installed."""
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep):
        if entry:
            folders += _installed_into(Path(entry).absolute())
    return any(Path(path).absolute().is_relative_to(folder) for folder in folders)


@cache
def _installed_into(folder: Path) -> list[str]:
    """The packages and modules that `pip install --target` put there. A user's may be beside them.

    Only an installation has a RECORD. The `.egg-info` in a project's own folder has none.
    """
    names = set()
    for distribution in distributions(path=[str(folder)]):
        if distribution.read_text("RECORD"):
            names |= {file.parts[0] for file in distribution.files or ()}
    return [str(folder / name) for name in names - {".."}]


def own_imports(source: str, folder: Path) -> tuple[FrozenModule, ...]:
    """The modules that `source`, in `folder`, imports directly or not, but for installed ones."""
    installed = [entry for entry in sys.path if entry and is_installed(entry)]
    # Not sys.path[0], which depends on how this process was started.
    search_path = [*installed, str(folder), str(Path.cwd()), *sys.path[1:]]
    found: dict[str, FrozenModule] = {}
    folders_by_package = {"": search_path}

    unread = [("", source, folder)]  # each source, with its package and its folder
    while unread:
        package, text, its_folder = unread.pop()
        search_path.extend(_folders_added_to_path(text, its_folder))
        for name in _imported_names(text, package):
            parent = name.rpartition(".")[0]
            if name in found or name in _LIBRARIES or parent not in folders_by_package:
                continue
            located = _find_own_module(name, folders_by_package[parent])
            if located is None:
                continue
            module, package_folders = located
            found[name] = module
            if package_folders:
                folders_by_package[name] = package_folders
            _, module_path, module_source = module
            module_package = name if package_folders else parent
            unread.append((module_package, module_source, Path(module_path).parent))
    return tuple(sorted(found.values()))


def array_files(modules: Iterable[FrozenModule]) -> tuple[str, ...]:
    """The SHA-256 of each file of arrays or weights that the modules name in a string."""
    hashes = set()
    for _, path, source in modules:
        names = [text for text in _string_literals(source) if text.endswith(ARRAY_SUFFIXES)]
        for name in names:
            for folder in (Path(path).parent, Path.cwd()):
                # Unlike `Path.is_file`, this takes any string without raising.
                if os.path.isfile(folder / name):  # noqa: PTH113
                    hashes.add(sha256(folder / name))
    return tuple(sorted(hashes))


def _find_own_module(name: str, folders: list[str]) -> tuple[FrozenModule, list[str]] | None:
    """The module, and its folders if it is a package. None unless it is the user's Python."""
    spec = PathFinder.find_spec(name.rpartition(".")[2], folders)
    if spec is None:
        return None
    package_folders = list(spec.submodule_search_locations or [])
    # A namespace package has no file, so it is frozen as an empty one.
    path = spec.origin or f"{package_folders[0]}/__init__.py"
    if is_installed(path) or not path.endswith(".py"):
        return None
    source = read_source(Path(path)) if spec.origin else ""
    return (name, path, source), package_folders


def _string_literals(source: str) -> list[str]:
    constants = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
    return [node.value for node in constants if isinstance(node.value, str)]


def _folders_added_to_path(source: str, folder: Path) -> list[str]:
    """Where code that edits `sys.path` may point it: a folder above, or one that it names."""
    if "sys.path" not in source:
        return []
    bases = [folder, *folder.parents[:2], Path.cwd()]
    candidates = [base / name for name in ["", *_string_literals(source)] for base in bases]
    # Unlike `Path.is_dir`, this takes any string without raising.
    return [str(candidate) for candidate in candidates if os.path.isdir(candidate)]  # noqa: PTH112


def _imported_names(source: str, package: str) -> Iterator[str]:
    """The dotted names that may be modules, each after its parents: `a`, `a.b`, `a.b.c`."""
    for node in ast.walk(ast.parse(source)):
        for name in _names_imported_by(node, package):
            parts = name.split(".")
            for length in range(1, len(parts) + 1):
                yield ".".join(parts[:length])


def _names_imported_by(node: ast.AST, package: str) -> list[str]:
    """The absolute names in `import a`, `from a import b` or `import_module("a")`."""
    match node:
        case ast.Import():
            return [alias.name for alias in node.names]
        case ast.ImportFrom():
            anchor = package.rsplit(".", node.level - 1)[0] if node.level else ""
            prefix = [part for part in (anchor, node.module) if part]
            return [".".join([*prefix, alias.name]) for alias in node.names]
        case ast.Call(function, [ast.Constant(str(name)), *_]):
            return [name] if ast.unparse(function).endswith(_IMPORT_FUNCTIONS) else []
    return []
