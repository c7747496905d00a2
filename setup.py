"""Builds the XDR walker. Everything else about the package is in pyproject.toml."""

from Cython.Build import cythonize
from setuptools import Extension, setup

walker = Extension("headerlast.stream.xdr._walker", ["stream/xdr/_walker.pyx"], extra_compile_args=["-O3"])
setup(ext_modules=cythonize([walker], build_dir="build"))
