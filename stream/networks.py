"""The well-known networks."""

from headerlast.stream.errors import UsageError

PASSPHRASES = {
    "pubnet": "Public Global Stellar Network ; September 2015",
    "testnet": "Test SDF Network ; September 2015",
    "futurenet": "Test SDF Future Network ; October 2022",
    "standalone": "Standalone Network ; February 2017",
}
_NAMES = {passphrase: name for name, passphrase in PASSPHRASES.items()}


def well_known(name: str) -> str | None:
    """The key of PASSPHRASES that a name stands for."""
    name = "pubnet" if name.lower() == "mainnet" else name.lower()
    return name if name in PASSPHRASES else None


def passphrase_of(network: str) -> str:
    """The passphrase for a well-known network's name. Anything else is a passphrase already."""
    if not network.isprintable():
        raise UsageError(f"{network!r} is not a network's name or passphrase")
    return PASSPHRASES[name] if (name := well_known(network)) else network


def name_of(passphrase: str) -> str:
    """A network as messages show it."""
    return _NAMES.get(passphrase, repr(passphrase))
