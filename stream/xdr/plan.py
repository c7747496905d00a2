"""Turns an XDR type, and the paths in it that a caller wants, into the walker's table of steps.

Steps are built back to front: each names its successor, so there are no jumps to run, and bytes that need
no check fold into the next step's `skip`. Types along a wanted path get steps of their own, which is how
an operation's events are told from the same type among diagnostic events.
"""

import functools

from headerlast.stream import limits
from headerlast.stream.errors import DataError
from headerlast.stream.xdr.coverage import Narrowed, covered_definitions
from headerlast.stream.xdr.schema import VOID, Array, Choice, Fields, Fixed, Opaque, Type
from headerlast.stream.xdr.walker import Fault, Machine, Op, Spans, WalkError

_NEWER_SDK = (
    "The data is damaged, or comes from a protocol newer than the installed stellar-sdk."
    " To upgrade it: pip install --upgrade stellar-sdk"
)
NEWER_HEADERLAST = (
    "The data is damaged, or comes from a protocol newer than this version of headerlast."
    " To read such a protocol, upgrade headerlast, and upgrade stellar-sdk with it."
)
# A type of up to this many steps is copied into its users instead of being called.
_INLINE_STEPS = 48
# What is left of each wanted path, with its column.
_Paths = tuple[tuple[tuple[str, ...], int], ...]


class ShapeError(DataError):
    """Bytes are not the XDR type that they should be. `row` is the index of the value among those walked."""

    row = 0


class _Compiler:
    def __init__(self) -> None:
        self.steps: list[tuple[int, int, int, int, int]] = []
        self.choices: list[Choice | None] = []  # what each step picks an arm of
        self.jumps: list[int] = []
        self.marked: set[int] = set()
        self._called: dict[str, int] = {}
        # SCVal's cycles are cut at its containers whatever the root. So a level of nesting always costs the same stack,
        # and the plain values that fill most of a ledger need no call.
        self._heavy = {"SCVec", "SCMap"}
        self._weights: dict[str, int | None] = dict.fromkeys(self._heavy)  # None while it is being worked out

    def _weight(self, kind: Type) -> int:
        """About how many steps a value takes. A named type that is too large to copy, or holds itself, is one call."""
        match kind:
            case str():
                if kind not in self._weights:
                    self._weights[kind] = None
                    self._weights[kind] = self._weight(covered_definitions()[kind])
                weight = self._weights[kind]
                if weight is None or weight > _INLINE_STEPS or kind in self._heavy:
                    self._heavy.add(kind)
                    return 1
                return weight
            case Fields():
                return sum(self._weight(field) for _, field in kind.fields)
            case Choice():
                return 1 + sum(map(self._weight, dict.fromkeys(arm for _, _, arm in kind.arms)))
            case Array():
                return 2 + self._weight(kind.item)
        return int(isinstance(kind, Opaque))

    def _is_called(self, name: str) -> bool:
        self._weight(name)
        return name in self._heavy

    def step(self, op: int, a: int = 0, b: int = 0, then: int = 0, *, skip: int = 0, of: Choice | None = None) -> int:
        self.steps.append((op, skip, a & 0xFFFFFFFF, b, then))
        self.choices.append(of)
        return len(self.steps) - 1

    def emit(self, kind: Type, paths: _Paths, then: int) -> int:
        """Add the steps for a value that `then` follows, and return the first."""
        for index, (path, column) in enumerate(paths):
            if not path:
                self.marked.add(column)
                inner = self.emit(kind, paths[:index] + paths[index + 1 :], self.step(Op.MARK, column, 0, then))
                return self.step(Op.BEGIN, then=inner)
        match kind:
            case str() if paths or not self._is_called(kind):
                return self.emit(covered_definitions()[kind], paths, then)
            case str():
                if kind not in self._called:
                    jump = self._called[kind] = self._new_jump()
                    self.jumps[jump] = self.emit(covered_definitions()[kind], (), self.step(Op.RETURN))
                return self.step(Op.CALL, 0, self._called[kind], then)
            case Fixed() if kind.size % 4:
                return self.step(Op.PADDED, kind.size, 0, then)
            case Fixed():
                op, skip, a, b, after = self.steps[then]
                return self.step(op, a, b, after, skip=skip + kind.size, of=self.choices[then])
            case Opaque():
                return self.step(Op.OPAQUE, kind.limit, 0, then)
            case Array():
                jump = self._new_jump()
                self.jumps[jump] = self.emit(kind.item, _below(paths, "*"), self.step(Op.LOOP, 0, jump, then))
                return self.step(Op.COUNT, kind.limit, jump, then)
            case Fields():
                for name, field in reversed(kind.fields):
                    then = self.emit(field, _below(paths, name), then)
                return then
            case Choice():
                return self._choice(kind, paths, then)

    def _choice(self, kind: Choice, paths: _Paths, then: int) -> int:
        entries: dict[tuple[Type, _Paths], int] = {}
        targets = {}
        for value, name, arm in kind.arms:
            key = arm, _below(paths, name) if name or arm != VOID else ()
            if key not in entries:
                entries[key] = self.emit(*key, then)
            targets[value] = entries[key]
        low = min(targets)
        hole = self.step(Op.NO_ARM, of=kind)
        table = [targets.get(value, hole) for value in range(low, max(targets) + 1)]
        if len(set(table)) == 1:
            return self.step(Op.EXPECT, low, len(table), table[0], of=kind)
        first = len(self.steps)  # each arm's first step is copied here, so that the value picks it with no look-up
        self.steps += [self.steps[arm] for arm in table]
        self.choices += [self.choices[arm] for arm in table]
        return self.step(Op.SWITCH, low, len(table), first, of=kind)

    def _new_jump(self) -> int:
        self.jumps.append(0)
        return len(self.jumps) - 1


def _below(paths: _Paths, name: str) -> _Paths:
    """The paths that go on into a field, arm or item. An optional's value has no name and takes them all."""
    if not name:
        return tuple((path[path[0] == "?" :], column) for path, column in paths)
    return tuple((path[1:], column) for path, column in paths if name in path[0].split("|"))


class Plan:
    """Walks values of one XDR type, and reports where each wanted path lies in them.

    A path is field and arm names joined by dots, with `*` for an array's items and `a|b` for either.
    A last `?` asks for an optional's value where it has one. Paths joined by spaces share a column.
    With a `part`, that piece of the root type is walked in its place. The table is built on first use.
    """

    def __init__(self, root: str, *columns: str, part: Type | None = None) -> None:
        self._root = root
        self._part = part
        self._columns = columns
        self._choices: list[Choice | None] = []

    @functools.cached_property
    def machine(self) -> Machine:
        compiler = _Compiler()
        paths = tuple(
            (tuple(path.split(".")), index) for index, text in enumerate(self._columns) for path in text.split()
        )
        entry = compiler.emit(self._part or self._root, paths, compiler.step(Op.DONE))
        assert len(compiler.marked) == len(self._columns), f"a path leads nowhere in {self._root}"
        self._choices = compiler.choices
        steps, jumps = compiler.steps, compiler.jumps
        return Machine(steps, jumps, entry, len(self._columns), limits.MAX_WALK_DEPTH, limits.MAX_WALK_MARKS)

    def walk(self, data: bytes, values: Spans | None = None, *, keep_rows: bool = False) -> list[Spans]:
        """One column of spans for each wanted path. `data`, or each of `values`, must be exactly one value.

        A span's row is the index of the value that holds it or, with `keep_rows`, that value's own row.
        """
        try:
            return self.machine.walk(data, Spans.one(0, len(data)) if values is None else values, keep_rows)
        except WalkError as error:
            raise self.explain(error, data) from None

    def parts(self, data: bytes) -> list[list[bytes]]:
        """As `walk`, with a copy of the bytes in place of each span."""
        return [column.slices(data) for column in self.walk(data)]

    def end(self, data: bytes | bytearray, start: int = 0) -> int:
        """Where the value that begins at `start` ends."""
        try:
            return self.machine.end(data, start)
        except WalkError as error:
            raise self.explain(error, data) from None

    def items(self, array: bytes) -> list[bytes]:
        """The items of a well-formed array of this type."""
        return self.machine.split(array, 4, int.from_bytes(array[:4]))

    def fits(self, data: bytes) -> bool:
        try:
            return self.end(data) == len(data)
        except ShapeError:
            return False

    def explain(self, error: WalkError, data: bytes | bytearray) -> ShapeError:
        """What to raise where this plan's machine failed on `data`."""
        fault, row, at, step = error.args
        if fault == Fault.NO_MEMORY:
            raise MemoryError
        value = int.from_bytes(data[at : at + 4], signed=fault == Fault.BAD_VALUE)
        choice = self._choices[step]
        cause = {
            Fault.TRUNCATED: "it is cut short",
            Fault.BAD_VALUE: f"{value} is not a known {choice and choice.label}",
            Fault.BAD_PADDING: "its padding is not zero",
            Fault.TOO_LONG: f"a length of {value} is over its type's limit",
            Fault.TOO_DEEP: "its nesting is past the limit",
            Fault.TRAILING: "bytes are left over after it",
            Fault.TOO_MANY: "it has more parts than the limit",
        }[fault]
        explained = ShapeError(f"malformed {self._root}: {cause}", offset=at)
        explained.row = row
        if fault == Fault.BAD_VALUE:
            explained.hint = NEWER_HEADERLAST if isinstance(choice, Narrowed) else _NEWER_SDK
        return explained
