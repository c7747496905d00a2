"""What a view is given, and what it gives back."""

from typing import Any, NamedTuple
from urllib.parse import urlencode

from headerlast.consumers.api.parameters import QueryParams
from headerlast.consumers.api.pools import ServedStore

PAGE_ROWS = 50


class Visit(NamedTuple):
    """`name` is what follows the view's own name in the path, and `customers` whether their names may be shown."""

    store: ServedStore
    name: str
    query: QueryParams
    customers: bool

    def rows(self, count: int) -> range:
        """Which of so many rows the parameter `page` asks for. One past the end gives the last."""
        page = int(text) if (text := self.query.get("page", "")).isdecimal() and len(text) < 10 else 1
        first = max(min(page - 1, (count - 1) // PAGE_ROWS), 0) * PAGE_ROWS
        return range(first, min(first + PAGE_ROWS, count))


class Redirect(NamedTuple):
    link: str


class Download(NamedTuple):
    name: str
    csv: str


# What a view's template is filled with.
Context = dict[str, Any]


def link(path: str, query: QueryParams | None = None, /, **changes: object) -> str:
    """It is relative to the site's root, wherever a proxy puts that. Empty parameters are left out."""
    parameters = urlencode({name: value for name, value in {**(query or {}), **changes}.items() if value})
    return f"{path}?{parameters}" if parameters else path
