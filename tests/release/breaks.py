"""What was changed on purpose since the last release. Each line stands for an upgrade step in CHANGELOG.md."""

from typing import NamedTuple


class Break(NamedTuple):
    """`excuses` is a regular expression for the differences that the step explains, as a failing test prints them.
    `edit` is the step itself, as a text to replace in the released manual's programs and commands. `rows` is a
    regular expression for the rows of a list that the step changes, as a path and then a row. The rest are compared.
    """

    step: str
    excuses: str = ""
    edit: tuple[str, str] | None = None
    rows: str = ""


BREAKS = [
    Break(
        "Pass --yes, or yes=True, to delete a meter that has counted.", edit=("--delete --db", "--delete --yes --db")
    ),
    Break(
        "Pass --yes, or yes=True, to a rebuild that changes final totals.",
        edit=("--meters corrected.toml", "--meters corrected.toml --yes"),
    ),
    Break(
        "The emulator's registers run more slowly and have faults, so their totals are others.",
        excuses=r"meter(s|ing)\.md: `.*(workload registers|month\.records|2026-11|november|rebuild|fixed\.db).*`"
        r" lacks: (ingested|rebuilt|power,| +G[A-Z2-7]{55} )",
    ),
    Break("In SQLite's views `total` and `units` are numbers: read `total_text` and `units_text` for the exact text."),
    Break(
        "From its next ledger on, the `transfers` meter also counts classic payments that have no events.",
        excuses="977d1fc/store/later/status/0/readings: '378' became '379'",
        rows=r"""977d1fc/store/later/[a-z ]+ \{'meter': "'transfers'",""",
    ),
    Break("Pass --yes, or yes=True, to shorten a store's retention or to turn its archive off."),
    Break(
        "A series that has been silent since store format 1 keeps its last reading, where pruning made it vague.",
        excuses=r"^977d1fc/upgraded/later/series/\d+/last_(timestamp: '.*, 59, tzinfo|value: 'None')",
    ),
]
