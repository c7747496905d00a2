"""Cross-origin resource sharing: the headers that let the scripts of other sites read our replies in a browser."""

import re
from collections.abc import Collection, Mapping

from headerlast.stream.errors import UsageError

_PREFLIGHT_SECONDS = 600


def parse_origin(text: str) -> str:
    """An origin as browsers send it."""
    origin = text.strip().lower().removesuffix("/")
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", origin):
        raise UsageError(f"{text!r} is not an origin", hint="Write it as https://app.example, or * for any")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


def cors_headers(allowed: Collection[str], method: str, asked: Mapping[str, str]) -> dict[str, str]:
    """What to add to the reply to a request with this method and these headers."""
    if not allowed:
        return {}
    headers = {"Vary": "Origin"}
    origin = "*" if "*" in allowed else asked.get("Origin", "")
    if origin in allowed:
        headers |= {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": "Retry-After"}
        if method == "OPTIONS":
            names = re.findall(r"[A-Za-z0-9_-]+", asked.get("Access-Control-Request-Headers", ""))
            headers |= {
                "Access-Control-Allow-Methods": "GET, HEAD, POST",
                "Access-Control-Allow-Headers": ", ".join(names),
                "Access-Control-Max-Age": str(_PREFLIGHT_SECONDS),
            }
    return headers
