"""A store's format is the number of migrations that it has had. Never edit a released one."""

from headerlast.consumers.db.schema import archive, format_1, metering

MIGRATIONS: list[tuple[str, ...]] = [format_1.STATEMENTS, (*archive.FORMAT_2, *metering.FORMAT_2)]
KEY_COLUMNS = {"state": 1} | archive.KEY_COLUMNS | metering.KEY_COLUMNS
