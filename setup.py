"""Lists the packages and builds the compiled modules. Everything else about the project is in pyproject.toml."""

import os
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

FOLDERS = ("stream", "producers", "consumers", "cli")


def files(pattern: str) -> list[Path]:
    return sorted(path for folder in FOLDERS for path in Path(folder).rglob(pattern))


def installed_name(path: Path) -> str:
    return ".".join(("headerlast", *path.with_suffix("").parts))


extensions = [
    Extension(
        installed_name(path),
        [str(path)],
        include_dirs=[".", str(path.parent)],
        depends=[str(header) for header in files("*.h")],
        extra_compile_args=["-O3", "-g0"],
    )
    for path in files("*.pyx")
]
with tempfile.TemporaryDirectory() as names:
    Path(names, "headerlast").symlink_to(Path.cwd())  # so that one module can cimport another by its installed name
    modules = cythonize(extensions, build_dir="build", include_path=[".", names])
setup(
    packages=["headerlast", *(installed_name(path.parent) for path in files("__init__.py"))],
    ext_modules=modules,
    options={"build_ext": {"parallel": os.cpu_count()}},
)
