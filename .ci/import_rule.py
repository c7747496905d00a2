"""Checks that each package imports only those below it, and that no folders or modules import in a circle."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

MAY_IMPORT = {
    "stream": {"stream"},
    "producers": {"stream", "producers"},
    "consumers": {"stream", "consumers"},
    "cli": {"stream", "producers", "consumers", "cli"},
}
# `open_source` opens stores and `publish` takes `trust=`. Consumers never import producers, so this makes no circle.
ALSO = {("producers", "sources"): {"consumers"}, ("producers", "publishing"): {"consumers"}}
Name = tuple[str, ...]


def imports(path: Path) -> Iterator[tuple[int, str]]:
    """Those inside functions count too, since that is where circles hide."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.lineno, f"{'.' * node.level}{node.module}.{alias.name}") for alias in node.names)


def module_of(root: Path, name: Name) -> Name:
    """The module that an imported name comes from. A folder's own module is its `__init__`."""
    for size in range(len(name), 0, -1):
        path = root.joinpath(*name[:size])
        if path.is_dir():
            return (*name[:size], "__init__")
        if path.with_suffix(".py").exists() or path.with_suffix(".pyx").exists():
            return name[:size]
    return name


def breaches(root: Path) -> Iterator[str]:
    # An import joins the two neighbours, files or folders, at which the paths of its two ends part.
    below: dict[str, set[str]] = defaultdict(set)
    for package, usual in MAY_IMPORT.items():
        for path in sorted((root / package).rglob("*.py")):
            importer = path.relative_to(root).with_suffix("").parts
            allowed = usual | ALSO.get(importer, set())
            for line, name in imports(path):
                top, *inside = name.split(".")
                # A relative import, or a package under its bare name, would get around the rule.
                if top in ("", *MAY_IMPORT) or (top == "headerlast" and not allowed.intersection(inside[:1])):
                    yield f"{path}:{line}: {package} may not import {name}"
                elif top == "headerlast" and (imported := module_of(root, tuple(inside))) != importer:
                    depth = next(n for n, (ours, theirs) in enumerate(zip(importer, imported), 1) if ours != theirs)
                    below["/".join(importer[:depth])].add("/".join(imported[:depth]))
    try:
        TopologicalSorter(below).prepare()
    except CycleError as error:
        yield f"an import circle: {' imports '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    sys.exit("\n".join(breaches(Path())) or None)
