"""`meter list`, `meter rebuild` and `meter retire`."""

from typing import Any

import click
import msgspec

from headerlast.cli import consent, options, printing
from headerlast.cli.running import progress, run
from headerlast.cli.sources import with_optional_source
from headerlast.consumers import Meter, Rebuilt, Store, Summary, load_meters, rebuild_meter, retire_meter
from headerlast.consumers.db.locations import snapshot_as_it_is
from headerlast.consumers.json_forms import to_json
from headerlast.consumers.store.migration.steps import state_of
from headerlast.stream import Source, UnavailableError, UsageError
from headerlast.stream.text import printable
from headerlast.stream.times import format_duration, parse_time, parse_zone

_COVERAGE = ("first_ledger", "first_close", "last_ledger", "last_close")
# A longer list of addresses is shown by its length.
_MAX_LISTED = 8


@click.group()
def meter() -> None:
    """List, rebuild or retire a store's meters.

    Example: headerlast meter list
    """


@meter.command("list")
@options.db
@options.as_json
def _list(db: str, as_json: bool) -> None:
    """Show each meter's definition, and the ledgers that it has seen.

    Example: headerlast meter list --json
    """
    with Store(db) as store:
        found = store.meters()
    for one in found:
        keys = {key: value for key, value in msgspec.to_builtins(one.meter).items() if key != "name"}
        row = to_json(one)
        if as_json:
            definition = {"definition": keys | {"decimals": one.meter.decimals}}
            printing.json_line(row | {"meter": one.meter.name} | definition)
            continue
        seen = "ledgers {0} to {2}, {1} to {3}".format(*(row[key] for key in _COVERAGE))
        print(f"{one.meter.name}: {'retired, ' * one.retired}{seen if one.first_ledger else 'from the next ledger'}")
        if one.rebuilt_at:
            print(f"  rebuilt at {row['rebuilt_at']}" + f", from {row['rebuilt_from']} on" * bool(one.rebuilt_from))
        for key, value in keys.items():
            print(f"  {key} = {_shown(key, value)}")
    if not (found or as_json):
        print("the store has no meter")


def _shown(key: str, value: Any) -> str:
    if key in ("contracts", "sources", "devices", "customers") and len(value) > _MAX_LISTED:
        return f"{len(value):,} {key}, which --json lists"
    text = msgspec.json.encode(format_duration(value) if key.startswith("max_") else value).decode()
    return printable(msgspec.json.format(text, indent=0))


@meter.command("rebuild")
@click.argument("name")
@with_optional_source
@options.db
@click.option("--meters", "files", multiple=True, metavar="FILE", help="Take the new definition from this file.")
@click.option(
    "--from", "since", metavar="TIME", help="Keep the totals before this time, and correct only the later ones."
)
@click.option("--tz", default="UTC", metavar="ZONE", help="The zone of a --from with no offset (UTC).")
@consent.yes
@click.option("--allow-shorter", is_flag=True, help="Go on even if the new meter starts later than the old.")
@click.option("--standby", is_flag=True, help="If `ingest` has the store, wait until it stops and then swap.")
@click.option("--draft-dir", metavar="FOLDER", help="Where to keep the meter while it is being built.")
@click.option("--no-verify", is_flag=True, help="Skip the hash checks, but for the chain's.")
@click.option("--trust", metavar="validators|FILE", help="Read the SOURCEs only as far as these validators vouch.")
@options.signers
@options.spreading
@options.as_json
def _rebuild(
    name: str, source: Source | None, db: str, files: tuple[str, ...], tz: str, yes: bool, as_json: bool, **flags: Any
) -> None:
    """Build a meter anew, and then swap it in.

    It reads the SOURCEs, or else the store's own archive.

    Example: headerlast meter rebuild power --meters meters.toml --from 2026-01-15
    """
    wanted, summary, results = _defined(name, files) if files else name, Summary(), list[Rebuilt]()
    with snapshot_as_it_is(db) as store:
        tip = state_of(store).tip

    flags["verify"] = not flags.pop("no_verify")
    flags["since"] = flags["since"] and parse_time(flags["since"], parse_zone(tz))

    async def work(yes: bool) -> None:
        results.append(await rebuild_meter(wanted, db, source=source, yes=yes, summary=summary, **flags))

    def attempt(yes: bool) -> bool:
        bar = progress(lambda: (summary.ledgers, summary.last_ledger), source, tip.sequence if tip else 0)
        return run(lambda: work(yes), bar)

    if not consent.with_consent(attempt, yes):
        raise UnavailableError("the rebuild was stopped", hint="The same command goes on from where it is.")
    done, name = results[0], name.partition(":")[0]
    if as_json:
        printing.json_line({"meter": name} | to_json(done))
        return
    ledgers = printing.count(done.last_ledger + 1 - done.first_ledger, "ledger")
    readings = f"{printing.count(done.readings, 'reading')}, {done.rejected_readings:,} rejected"
    print(f"rebuilt {name} from {ledgers} ({done.first_ledger} to {done.last_ledger}): {readings}")


def _defined(name: str, files: tuple[str, ...]) -> Meter:
    meters = [one for path in files for one in load_meters(path)]
    found = {one for one in meters if one.name == name}
    if len(found) != 1:
        names = ", ".join(one.name for one in meters)
        raise UsageError(f"--meters must define the meter {name!r} once", hint=f"It defines: {names}.")
    return found.pop()


@meter.command("retire")
@click.argument("name")
@options.db
@click.option("--delete", is_flag=True, help="Also delete it for good, with all its totals and readings.")
@consent.yes
def _retire(name: str, db: str, delete: bool, yes: bool) -> None:
    """Stop a meter, and keep its totals.

    Example: headerlast meter retire power
    """
    last = consent.with_consent(lambda yes: retire_meter(name, db, delete=delete, yes=yes), yes)
    print(f"retired {name}: its totals stay, and end with ledger {last}" if last else f"deleted {name}")
