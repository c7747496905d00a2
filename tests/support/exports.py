"""Runs `headerlast export` in this process, and reads what it wrote with DuckDB."""

from pathlib import Path

import duckdb
from click.testing import CliRunner

from headerlast.cli.commands.reading import export as command
from tests.support.building import encode


def export(*arguments):
    """What the command printed. Its errors are raised."""
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False, standalone_mode=False).stdout


def saved(ledgers, name="ledgers.bin"):
    Path(name).write_bytes(encode(ledgers))
    return name


def query(sql):
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as db:
        return db.sql(sql).fetchall()


def rows(folder):
    """Each table's rows as text, in the order of its files."""
    tables = [path for path in Path(folder).iterdir() if any(path.glob("*.parquet"))]
    return {path.name: query(f"SELECT t::VARCHAR FROM '{path}/*.parquet' t") for path in tables}


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def ranges(folder):
    return [tuple(map(int, path.stem.split("-"))) for path in sorted(Path(folder).glob("*.parquet"))]
