"""What `-o` names: a stream, a file or a folder, and in which format."""

import os
from pathlib import PurePosixPath

from headerlast.consumers.export.places import scheme_of
from headerlast.consumers.export.single import is_stream
from headerlast.stream.errors import UsageError

_SUFFIXES = {".json": "json", ".jsonl": "json", ".ndjson": "json", ".csv": "csv", ".parquet": "parquet"}


def format_of(target: str, form: str | None) -> str | None:
    """The format of the one file or stream that `target` names, or None if it names a folder."""
    if not target:
        raise UsageError("the output's name is empty")
    if scheme_of(target):
        name, folder = target.partition("?")[0].partition("://")[2].partition("/")[2], False
    else:
        name, folder = target, os.path.isdir(os.path.expanduser(target))
    suffix = PurePosixPath(name).suffix.lower()
    named = _SUFFIXES.get(suffix)
    if is_stream(target):
        return form or named or "json"
    if folder or not name or name.endswith("/") or (not suffix and form in (None, "parquet")):
        if form not in (None, "parquet"):
            raise UsageError("a folder holds Parquet files", hint=f"For {form}, name a file.")
        return None
    if form and named and form != named:
        raise UsageError(f"the file's name ends in {suffix}, but the format is {form}")
    if not (form or named):
        raise UsageError(
            f"{suffix} is not a format that can be exported",
            hint="Name a .jsonl, .csv or .parquet file, pass --format, or end a folder's name with /.",
        )
    return form or named
