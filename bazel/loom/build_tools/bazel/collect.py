"""Copies this Python, Treadle and what they need into a folder that runs on its own.

Of the machine it then needs only the C library. Prints the files whose change outdates the copy.
Bazel pays for each input of each action, so the standard library goes into one zip file.
"""

import marshal
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata, util
from pathlib import Path

_UNUSED = {"__pycache__", "test", "tests", "site-packages", "dist-packages", "lib-dynload", "f2py"}
_UNUSED |= {"idlelib", "tkinter", "turtledemo", "lib2to3", "ensurepip", "distutils", "pydoc_data"}
_UNUSED_SUFFIXES = (".pyc", ".pyi", ".pxd", ".pyx", ".h", ".c", ".a")
_TERMINAL_ONLY = {"rich"}  # No action has a terminal.
_C_LIBRARY = re.compile(r"(lib(c|m|dl|rt|pthread|util|resolv)\.so|ld-linux)")


def main(home: Path) -> None:
    interpreter = Path(sys.executable).resolve()
    copy(interpreter, home / "bin" / "python")
    standard = Path(sysconfig.get_path("stdlib"))
    library = home / sys.platlibdir
    extensions = sorted((standard / "lib-dynload").glob("*.so"))
    extensions = [each for each in extensions if not each.name.startswith(("_test", "_tkinter"))]
    for each in extensions:
        copy(each, library / standard.name / "lib-dynload" / each.name)
    zip_modules(standard, library / f"python{sysconfig.get_config_var('py_version_nodot')}.zip")

    package = Path(util.find_spec("treadle").origin).parent
    watched = list(files_under(package))
    installed = [(each, each.relative_to(package.parent)) for each in watched]
    for each in requirements("treadle"):
        files = [(Path(each.locate_file(file)), Path(file)) for file in each.files]
        watched += [path for path, name in files if name.name == "METADATA"]
        installed += [(path, name) for path, name in files if is_needed(name)]
    for path, name in installed:
        target = copy(path, home / "packages" / name)
        if name.suffix == ".py":
            cached = Path(util.cache_from_source(target))
            cached.parent.mkdir(exist_ok=True)
            cached.write_bytes(bytecode(path))

    native = [path for path, _ in installed if ".so" in path.suffixes]
    own = {path.name for path in native}
    for name, path in shared_libraries([interpreter, *extensions, *native]).items():
        if name not in own and not _C_LIBRARY.match(name):
            copy(Path(path), home / "shared" / name)
    print(*watched, interpreter, sep="\n")


def copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, target))


def is_needed(name: Path) -> bool:
    outside = name.parts[0] == ".." or name.parts[0].endswith(".dist-info")
    return not (outside or _UNUSED.intersection(name.parts) or name.suffix in _UNUSED_SUFFIXES)


def files_under(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name not in _UNUSED:
            yield from files_under(path) if path.is_dir() else [path]


def requirements(name: str) -> Iterable[metadata.Distribution]:
    """The installed distributions that one needs, directly or not, leaving out its extras."""
    found = {}
    for requirement in metadata.requires(name) or ():
        needed = re.match(r"[\w.-]+", requirement)[0]
        if "extra" not in requirement.partition(";")[2] and needed not in _TERMINAL_ONLY:
            for each in (*metadata.distributions(name=needed),)[:1]:
                found |= {other.name: other for other in (each, *requirements(needed))}
    return found.values()


def bytecode(source: Path) -> bytes:
    """A .pyc that is not checked against its source's time, which no sandbox keeps (PEP 552)."""
    loader = util.spec_from_file_location("module", source).loader
    header = util.MAGIC_NUMBER + (1).to_bytes(4, "little") + util.source_hash(source.read_bytes())
    return header + marshal.dumps(loader.get_code("module"))


def zip_modules(folder: Path, target: Path) -> None:
    with zipfile.ZipFile(target, "w") as archive:
        for path in files_under(folder):
            if path.suffix == ".py" and not path.parent.name.startswith("config-"):
                name = path.relative_to(folder).with_suffix(".pyc")
                archive.writestr(zipfile.ZipInfo(str(name)), bytecode(path))


def shared_libraries(binaries: list[Path]) -> dict[str, str]:
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    return dict(re.findall(r"^\s*([^\s/]+) => (/.*) \(0x", listing, re.MULTILINE))


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    main(Path(sys.argv[1]))
