"""The fuzz targets for a moment, with seeded mutations in place of a fuzzer."""

import random

import pytest

from tests.faults.fuzz_targets import TARGETS

WORDS = [
    bytes(4),
    b"\0\0\0\1",
    b"\0\0\0\x10",
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\xff",
    b"\x80\0\0\0",
    b"HL\0\4",
]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = (rng.randrange(len(data) + 1) // 4 * 4 for _ in range(2))
        new = rng.choice([rng.choice(WORDS), rng.randbytes(4), rng.randbytes(1), b"", data[other : other + 64]])
        data[at : at + rng.choice([4, 4, 0, len(new), 100_000])] = new
    return bytes(data)


@pytest.mark.parametrize("name", TARGETS)
def test_any_input_gives_a_result_or_one_of_our_errors(name):
    target, seeds, rng = TARGETS[name][0], list(TARGETS[name][1]()), random.Random(name)
    runs = {"framing": 400, "handshake": 200}.get(name, 3000)
    for data in [*seeds, *(mutate(rng.choice(seeds), rng) for _ in range(runs))]:
        try:
            target(data)
        except Exception as error:
            pytest.fail(f"{error!r} from {data.hex()}")
