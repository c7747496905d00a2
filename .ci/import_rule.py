"""Checks that each folder imports only those below it."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

MAY_IMPORT = {
    "stream": {"stream"},
    "producers": {"stream", "producers"},
    "consumers": {"stream", "consumers"},
    "cli": {"stream", "producers", "consumers", "cli"},
}


def imports(path: Path) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.lineno, f"{'.' * node.level}{node.module}.{alias.name}") for alias in node.names)


def breaches(root: Path) -> Iterator[str]:
    for folder, allowed in MAY_IMPORT.items():
        for path in sorted((root / folder).rglob("*.py")):
            for line, name in imports(path):
                package, _, rest = name.partition(".")
                # A relative import, or a folder under its bare name, would get around the rule.
                if package in ("", *MAY_IMPORT) or (package == "headerlast" and rest.partition(".")[0] not in allowed):
                    yield f"{path}:{line}: {folder} may not import {name}"


if __name__ == "__main__":
    sys.exit("\n".join(breaches(Path())) or None)
