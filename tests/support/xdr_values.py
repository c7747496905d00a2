"""Makes up well-formed values of any XDR type."""

from headerlast.stream.xdr.pack import i32, opaque, u32
from headerlast.stream.xdr.schema import Array, Choice, Fields, Fixed, Opaque, definitions


def some_bytes(size, rng):
    """Random bytes, often with a run of zeros or ones at an end, where signs and padding matter."""
    run, data = bytes([rng.choice([0, 0, 255])]) * rng.randint(0, size), rng.randbytes(size)
    return rng.choice([data, run + data[len(run) :], data[len(run) :] + run])


def generate(kind, rng, depth=0, without=frozenset()):
    """A value of a type, with none of the arms `without`, each a label and a value.

    Deep down it takes the short ways, so that it ends.
    """
    match kind:
        case str():
            return generate(definitions()[kind], rng, depth + 1, without)
        case Fixed():
            return opaque(some_bytes(kind.size, rng))[4:]
        case Opaque():
            return opaque(some_bytes(rng.randint(0, min(kind.limit, rng.choice([9, 9, 30]))), rng))
        case Array():
            count = rng.randint(0, min(kind.limit, 2)) if depth < 9 else 0
            return u32(count) + b"".join(generate(kind.item, rng, depth, without) for _ in range(count))
        case Fields():
            return b"".join(generate(field, rng, depth, without) for _, field in kind.fields)
        case Choice():
            arms = [arm for arm in kind.arms if (kind.label, arm[0]) not in without]
            value, _, arm = rng.choice(arms) if depth < 16 else arms[0]
            return i32(value) + generate(arm, rng, depth, without)
