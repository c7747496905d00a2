"""Validators: the signature that one leaves in a header, and lists of those to believe.

The validator that proposed a ledger signed its tx set's hash and its close time, and nothing else of the header.
A tx set holds the hash of the ledger before it. So the signature speaks for that earlier header, and only to a
reader that has hashed the tx set itself.
"""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from headerlast.stream.errors import DataError, UsageError
from headerlast.stream.ledger.columns import network_id
from headerlast.stream.limits import MIB
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.wire.header import Header
from headerlast.stream.xdr.addresses import address_text, is_address
from headerlast.stream.xdr.pack import ZERO, read_opaque, u32, u64
from headerlast.stream.xdr.plan import Plan

_ENVELOPE_TYPE_SCPVALUE = 4
_MAX_FILE_BYTES = MIB
# An empty-tx-set value has a signature too, but of a set that no ledger holds.
_SIGNATURE = Plan(
    "LedgerHeader",
    *(
        f"scpValue.ext.lcValueSignature.{field} scpValue.ext.signedMsValue.lcValueSignature.{field}"
        for field in ("nodeID", "signature")
    ),
    "scpValue.ext.signedMsValue.closeTimeMs",
)
# The keys of each organisation, from the sample configurations for core in the Stellar Development Foundation's Go
# SDK 0.7.1.
_WELL_KNOWN = {
    PASSPHRASES["pubnet"]: {
        "publicnode.org": (
            "GCVJ4Z6TI6Z2SOGENSPXDQ2U4RKH3CNQKYUHNSSPYFPNWTLGS6EBH7I2",
            "GCIXVKNFPKWVMKJKVK2V4NK7D4TC6W3BUMXSIJ365QUAXWBRPPJXIR2Z",
            "GBLJNN3AVZZPG2FYAYTYQKECNWTQYYUUY2KVFN2OUKZKBULXIXBZ4FCT",
        ),
        "lobstr": (
            "GCFONE23AB7Y6C5YZOMKUKGETPIAJA4QOYLS5VNS4JHBGKRZCPYHDLW7",
            "GCB2VSADESRV2DDTIVTFLBDI562K6KE3KMKILBHUHUWFXCUBHGQDI7VL",
            "GA5STBMV6QDXFDGD62MEHLLHZTPDI77U3PFOD2SELU5RJDHQWBR5NNK7",
        ),
        "www.franklintempleton.com": (
            "GCMSM2VFZGRPTZKPH5OABHGH4F3AVS6XTNJXDGCZ3MKCOSUBH3FL6DOB",
            "GA7DV63PBUUWNUFAF4GAZVXU2OZMYRATDLKTC7VTCG7AU4XUPN5VRX4A",
            "GARYGQ5F2IJEBCZJCBNPWNWVDOFK7IBOHLJKKSG2TMHDQKEEC6P4PE4V",
        ),
        "stellar.withobsrvr.com": (
            "GDRCZ4IPJR7V3HK4GR45CRTE72SDAOZUF2TDBQ5E5IGWC4KM5TSKU2LS",
            "GA2PU4UGMLSFUXGZATHPTDXXX7FOHBAQC57RSJCQUN72WFKTD6CEPQSF",
            "GACM6GIRMLXBBZIYJXBDTAEYZ2GJP3JJP5G5K4WDPBS6QFHPJNK6S2FB",
        ),
        "stellar.creit.tech": (
            "GBF7QOLFPTHUEDUPTT4ZTULDTA3QXDIO75JHKJN2IYD7YGQLYUTR75BT",
            "GBPLJDBFZO2H7QQH7YFCH3HFT6EMC42Z2DNJ2QFROCKETAPY54V4DCZD",
            "GDDANSYOYSY5EPSFHBRPCLX6XMHPPLIMHVIDXG6IPQLVVLRI2BN4HMH3",
        ),
        "sdf": (
            "GCM6QMP3DLRPTAZW2UZPCPX2LF3SXWXKPMP3GKFZBDSF3QZGV2G5QSTK",
            "GCGB2S2KGYARPVIA37HYZXVRM2YZUEXA6S33ZU5BUDC6THSB62LZSTYH",
            "GABMKJM6I25XI4K7U6XWMULOUQIQ27BCTMLS6BYYSOWKTBUXVRJSXHYQ",
        ),
        "blockdaemon": (
            "GAYXZ4PZ7P6QOX7EBHPIZXNWY4KCOBYWJCA4WKWRKC7XIUS3UJPT6EZ4",
            "GAVXB7SBJRYHSG6KSQHY74N7JAFRL4PFVZCNWW2ARI6ZEKNBJSMSKW7C",
            "GAAV2GCVFLNN522ORUYFV33E76VPC22E72S75AQ6MBR5V45Z5DWVPWEU",
        ),
    },
    PASSPHRASES["testnet"]: {
        "testnet.stellar.org": (
            "GDKXE2OZMJIPOSLNA6N6F2BVCI3O777I2OOC4BV7VOYUEHYX7RTRYA7Y",
            "GCUCJTIYXSOXKBSNFGNFWW5MUQ54HKRPGJUTQFJ5RQXZXNOLNXYDHRAP",
            "GC2V2EFSXN6SQTWVYA5EPJPBWWIMSD2XQNKUOHGEKB535AQE2I6IXV2Z",
        ),
    },
}


def signed_message(network: str, tx_set_hash: bytes, close_time: int) -> bytes:
    return network_id(network) + u32(_ENVELOPE_TYPE_SCPVALUE) + tx_set_hash + u64(close_time)


def signer_of(header: Header, network: str) -> str | None:
    """The key that signed a header's value, or None if none did. A signature that is not that key's is an error."""
    from nacl.exceptions import CryptoError
    from nacl.signing import VerifyKey

    nodes, signatures, milliseconds = _SIGNATURE.parts(header.xdr)
    if not nodes:
        return None
    signer = address_text(ZERO + nodes[0])
    message = b"".join([signed_message(network, header.tx_set_hash, header.close_time), *milliseconds])
    try:
        VerifyKey(nodes[0][4:]).verify(message, read_opaque(signatures[0]))
    except CryptoError:
        raise untrusted(header.sequence, f"its signature is not that of {signer}, whom it names") from None
    return signer


def untrusted(sequence: int, cause: str, hint: str | None = None) -> DataError:
    return DataError(f"ledger {sequence} fails the trust check: {cause}", ledger=sequence, hint=hint)


class _Entry(Struct, rename="upper"):
    public_key: str
    home_domain: str = ""


class _File(Struct, rename="upper"):
    validators: list[_Entry] = []
    network_passphrase: str | None = None


class Validators(Struct, frozen=True):
    """The organisation of each key, and their network if that is known."""

    organisations: Mapping[str, str]
    network: str | None

    @classmethod
    def well_known(cls, network: str) -> "Validators | None":
        keys = {key: organisation for organisation, own in _WELL_KNOWN.get(network, {}).items() for key in own}
        return cls(keys, network) if keys else None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Validators":
        """From a core configuration or a `stellar.toml`. The latter names no HOME_DOMAIN, and is one organisation's.

        A configuration holds secrets, so no message quotes from it.
        """
        try:
            with Path(path).expanduser().open("rb") as file:
                if len(data := file.read(_MAX_FILE_BYTES + 1)) > _MAX_FILE_BYTES:
                    raise ValueError("it is over the limit of 1 MiB")
            found = msgspec.convert(tomllib.loads(data.decode("utf-8-sig")), _File)
        except OSError as error:
            hint = "`trust=` takes the word validators, a file that lists some, or LEDGER:HASH."
            raise UsageError(f"can't read {path}: {error.strerror}", hint=hint) from None
        except (ValueError, msgspec.ValidationError, RecursionError) as error:
            raise UsageError(f"{path} is not a list of validators, as TOML in UTF-8: {error}") from None
        if not found.validators:
            raise UsageError(f"{path} has no [[VALIDATORS]]", hint="Name a configuration of core, or a stellar.toml.")
        organisations = {}
        for number, entry in enumerate(found.validators, 1):
            key = entry.public_key.strip().partition(" ")[0]  # core lets a name follow the key
            if not (key.startswith("G") and is_address(key)):
                raise UsageError(f"{path}: the PUBLIC_KEY of validator {number} is not a valid G… key")
            organisations[key] = entry.home_domain.strip().lower()
        return cls(organisations, found.network_passphrase)
