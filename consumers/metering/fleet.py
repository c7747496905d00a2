"""Which devices a meter has had, for which customers, and when.

A meter's definition has its list as it is now. The table `listings` has the whole history of each device whose place
in that list has ever changed, so a fleet that never changed has no rows there. A change holds from a time on and
leaves all before it alone, which is why a statement keeps its lines.
"""

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import astuple, replace

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.buckets import QUARTER, overlap
from headerlast.consumers.metering.meter import Meter
from headerlast.stream.times import LAST_SECOND

# For how much of a period readings were taken.
Extent = Literal["none", "part", "all"]


class Listing(Struct, frozen=True, gc=False):
    """A device's place in the list during [start, stop). It is `admitted` while the meter has no list at all.

    `contract` is the meter's, if the device is listed and the meter has just one. A listing is `cut_off` if
    the device was removed while readings of that time could still come.
    """

    status: Literal["listed", "admitted", "excluded"]
    customer: str | None = None
    contract: str = ""
    start: int = 0
    stop: int = LAST_SECOND
    cut_off: bool = False


_ADMITTED, _EXCLUDED = Listing("admitted"), Listing("excluded")
_TAKEN = ("listed", "admitted")


@functools.lru_cache(maxsize=16)
def _listed_now(meter: Meter, network: str) -> dict[str, Listing]:
    contract, customers = meter.only_contract(network), dict(meter.customers or ())
    return {device: Listing("listed", customers.get(device), contract) for device in meter.devices or ()}


class Fleet:
    """A meter's devices and their past listings. If it is `anonymous`, no query that uses it names a customer."""

    anonymous = False

    def __init__(self, meter: Meter, network: str, history: dict[str, list[Listing]]) -> None:
        self.meter, self._network, self.history = meter, network, history
        self._listed = _listed_now(meter, network)

    @classmethod
    def load(cls, db: Database, state: State, number: int, meter: Meter, devices: Collection[str] = ()) -> Self:
        """With `devices`, it knows the past of only those."""
        sql, history = "SELECT * FROM listings WHERE meter = ?", dict[str, list[Listing]]()
        only, named = (" AND device = ANY(?)", [list(devices)]) if devices else ("", [])
        for _, device, *fields, cut_off in db.query(f"{sql}{only} ORDER BY device, start", number, *named):
            history.setdefault(device, []).append(replace(Listing(*fields), cut_off=bool(cut_off)))
        return cls(meter, state.network or "", history)

    def save(self, db: Database, number: int) -> None:
        db.query("DELETE FROM listings WHERE meter = ?", number)
        rows = ((device, *astuple(one)) for device, own in sorted(self.history.items()) for one in own)
        db.insert("listings", [(number, *fields, int(cut_off)) for *fields, cut_off in rows])

    def _now(self, device: str) -> Listing:
        return self._listed.get(device, _EXCLUDED) if self._listed else _ADMITTED

    def listings(self, device: str) -> list[Listing]:
        """A device's listings in order, without a gap from 0 to the end of time."""
        found = self.history.get(device) or [self._now(device)]
        return [replace(one, customer=None) for one in found] if self.anonymous else found

    def during(self, device: str, times: range, statuses: Collection[str] = _TAKEN) -> list[Listing]:
        """The listings that overlap these times, by default those under which the device's readings were taken."""
        own = self.listings(device)
        return [one for one in own if one.status in statuses and overlap(range(one.start, one.stop), times)]

    def customer(self, device: str, times: range) -> str | None:
        """The last one within these times."""
        return next((one.customer for one in reversed(self.during(device, times)) if one.customer), None)

    def changed_hands(self, device: str, earlier: int, later: int) -> bool:
        """Whether it had a customer at one time, and another at the other."""
        one, other = (self.customer(device, range(time, time + 1)) for time in (earlier, later))
        return bool(one and other and one != other)

    def taken(self, device: str, times: range) -> Extent:
        """For how much of these times the device's readings were taken."""
        own = self.during(device, times)
        missed = self.during(device, times, ["excluded"]) or any(one.cut_off for one in own)
        return "none" if not own else "part" if missed else "all"

    def ever_listed(self) -> set[str]:
        former = (device for device, own in self.history.items() if any(one.status == "listed" for one in own))
        return {*self._listed, *former}

    def terms(self, device: str, statuses: Collection[str] = _TAKEN) -> list[range]:
        """The unbroken times during which a device's readings were taken."""
        found: list[range] = []
        for one in self.listings(device):
            if one.status in statuses:
                found.append(range(found.pop().start if found and found[-1].stop == one.start else one.start, one.stop))
        return found

    def changed(self, meter: Meter, time: int, heard: Mapping[str, int], final_until: int) -> "Fleet":
        """The fleet that has another definition's list from a time on. `heard` has devices' last timestamps.

        An added device's term begins once no earlier ledger can have held a reading of it. A new customer begins at
        a quarter of an hour, where totals can be divided for as long as hours are kept. A removed device may have had
        readings on their way, dated after both its last one and `final_until`.
        """
        new = Fleet(meter, self._network, {})
        for device in {*self._listed, *new._listed, *self.history, *heard}:
            old, now = self.listings(device), new._now(device)
            if old[-1].status == now.status:
                start = time + -time % QUARTER
            else:
                start = time + meter.earliness * (old[-1].status == "excluded")
            if (old[-1].status, old[-1].customer) != (now.status, now.customer):
                doubt = max(heard.get(device, 0), final_until) + 1 if now.status == "excluded" else start
                cut = [replace(one, cut_off=one.status != "excluded") for one in _within(old, doubt, start)]
                old = _joined([*_within(old, 0, min(doubt, start)), *cut, replace(now, start=start)])
            new._keep(device, old)
        return new

    def rebuilt(self, meter: Meter, since: int, heard: Iterable[str]) -> "Fleet":
        """The fleet as if the devices of another definition had been in its list since a time.

        Devices that were removed earlier keep the time that they had, and former customers keep theirs. Only a
        device's first customer gets the time before, so that nobody is given a vacancy.
        """
        new = Fleet(meter, self._network, {})
        for device in {*self._listed, *new._listed, *self.history, *heard}:
            *past, last = old = self.listings(device)
            following = new._now(device)
            later, removed = [replace(following, start=last.start)], following.status == "excluded"
            first_named = next((one.start for one in past if one.customer), LAST_SECOND)
            for one in reversed(past):
                if not removed or last.status == "excluded":
                    customer = following.customer if one.start < first_named else one.customer
                    kept, cut_off = (one, one.cut_off and removed) if one.status == "listed" else (following, False)
                    following = replace(kept, customer=customer, cut_off=cut_off)
                later.insert(0, replace(following, start=one.start, stop=one.stop))
            new._keep(device, _joined([*_within(old, 0, since), *_within(later, since, LAST_SECOND)]))
        return new

    def _keep(self, device: str, listings: list[Listing]) -> None:
        if len(listings) > 1:
            self.history[device] = listings


def removals(db: Database, meter: int, after: int) -> dict[str, int]:
    """The devices that leave the list later than a time, and when. Only a rebuild has any such ahead of it."""
    sql = "SELECT device, start FROM listings WHERE meter = ? AND status = 'excluded' AND stop = ? AND start > ?"
    return dict(db.query(sql, meter, LAST_SECOND, after))


def _within(listings: list[Listing], start: int, stop: int) -> list[Listing]:
    clipped = (replace(one, start=max(one.start, start), stop=min(one.stop, stop)) for one in listings)
    return [one for one in clipped if one.start < one.stop]


def _joined(listings: list[Listing]) -> list[Listing]:
    """Neighbours that differ only in their times become one."""
    found = listings[:1]
    for one in listings[1:]:
        same = replace(one, start=found[-1].start, stop=found[-1].stop) == found[-1]
        found.append(replace(found.pop(), stop=one.stop) if same else one)
    return found
