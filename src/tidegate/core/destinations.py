"""Parses a mail address, a URL or a plain value into a destination, which can be looked up in a trusted list.

Only what every parser reads alike is accepted, since the server's own parser decides where a call really goes.
"""

import re
import unicodedata
from collections.abc import Set
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from tidegate.core.hosts import DEFAULT_PORTS
from tidegate.core.principal import fold_case

MAX_DESTINATION_LENGTH = 8_000

_HOST = r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*"
_AUTHORITY = re.compile(rf"(?:{_HOST}|\[[0-9a-f:]+\])(?::[0-9]{{1,5}})?")
_BARE_SITE = re.compile(r"(?:localhost|[\w-]+(?:\.[\w-]+)+)(?::[0-9]+)?(?:[/?#]|$)")
# No %, ! or quotes, with which relays route onwards, no / ? #, which would make it a URL,
# and no - in front, which would make it an option.
_ADDRESS = rf"(?a:(?!-)[\w+'-]+(?:\.[\w+'-]+)*@(?i:{_HOST}))"
_MAILBOX = re.compile(rf""" *(?:({_ADDRESS})|(?:"[\w .,'-]*" *|[\w .'-]*)<({_ADDRESS})>) *(?:[,;]|\Z)""")
_MAX_PATH_DEPTH = 8


class UnclearDestination(ValueError):
    """Parsers could disagree on where a value leads. The message says why."""


class Destination(NamedTuple):
    """A place that a call can send to or fetch from."""

    entry: str
    """The entry of a trusted list that covers this place, and as little else as possible."""
    alternatives: tuple[str, ...] = ()
    """The other entries that would cover it, such as an address's domain."""
    page: str = ""
    """For a URL, the URL without its query. It is trusted only by a person typing it."""

    def is_trusted(self, trusted: Set[str]) -> bool:
        return self.entry in trusted or not trusted.isdisjoint(self.alternatives) or self.page in trusted


def parse_destinations(text: str, *, is_fetched: bool) -> list[Destination]:
    """Parse one argument's value, which may be a list of addresses. `is_fetched` says that the tool fetches it."""
    if len(text) > MAX_DESTINATION_LENGTH or not text.isprintable() or text != text.strip():
        raise UnclearDestination("it is too long, or has a space at an end or an invisible character")
    # A mail library finds an address in `https://trusted.example/@other.example`.
    if "@" in text[1:] and not is_fetched:
        return _parse_addresses(text)
    is_url = text.lower().startswith(("http:", "https:"))
    if is_url or _BARE_SITE.match(text):
        url = parse_url(text if is_url else f"https://{text}")
        if not is_fetched and ".." in unquote(text):
            raise UnclearDestination("as the name of a file, it leads elsewhere")
        # To trust a file called `notes.md` is not to trust that host.
        return [url if is_url or is_fetched else Destination(fold_case(text), (url.entry, *url.alternatives), url.page)]
    if "@" in text and ("." in text or is_fetched):
        raise UnclearDestination("it is neither an address nor a URL")
    return [Destination(fold_case(text))]


def parse_url(url: str) -> Destination:
    """Parse an HTTP or HTTPS URL. A path that servers may read in different ways is covered only by its whole site."""
    try:
        parts = urlsplit(url)
        host, port = parts.netloc.lower(), parts.port
    except ValueError:
        raise UnclearDestination("it is no URL") from None
    is_plain = parts.netloc.isascii() and _AUTHORITY.fullmatch(host) and url.isprintable()
    if not is_plain or parts.scheme not in DEFAULT_PORTS or " " in url or "\\" in url:
        raise UnclearDestination("its host is not plainly written")
    host = host.removesuffix(f":{port}") if port == DEFAULT_PORTS[parts.scheme] else host
    site = f"https://{host}"
    page = site + fold_case(parts.path).rstrip("/")
    if re.search(r"\.\.|[\\%;]", unquote(parts.path)):
        return Destination(site, page=page)
    steps = fold_case(parts.path).split("/")[1 : _MAX_PATH_DEPTH + 1]
    return Destination(site, tuple("/".join([site, *steps[: at + 1]]) for at in range(len(steps))), page)


def normalize_trust_entry(text: str) -> str:
    """Bring an item of a trusted list to the form in which destinations are looked up."""
    text = text.strip()
    if not text or not text.isprintable() or "*" in text or "," in text:
        raise UnclearDestination("it is empty, or has a wildcard or a comma")
    if text.startswith("@"):
        return f"@{_punycode(text[1:])}" if "." in text else fold_case(text)
    scheme, _, rest = text.rpartition("://")
    if scheme.lower() not in DEFAULT_PORTS and (scheme or not _BARE_SITE.match(text)):
        return parse_destinations(text, is_fetched=False)[0].entry if "<" in text else fold_case(text)
    host, slash, path = rest.partition("/")
    site = parse_url(f"{scheme or 'https'}://{_punycode(host)}{slash}{path}").entry
    if re.search(r"[?#%;]|\.\.", path) or path.count("/") >= _MAX_PATH_DEPTH:
        raise UnclearDestination("only a host, or a plain path below one, can be")
    return f"{site}/{fold_case(path)}".rstrip("/")


def _parse_addresses(text: str) -> list[Destination]:
    from email.utils import parseaddr  # Slow to import, and only mail addresses need it.

    found, position = [], 0
    while mailbox := _MAILBOX.match(text, position):
        address, position = mailbox[1] or mailbox[2], mailbox.end()
        if parseaddr(mailbox[0].strip(" ,;"))[1] != address:
            break
        found.append(Destination(address.lower(), (address[address.index("@") :].lower(),)))
        if position == len(text) and unicodedata.is_normalized("NFKC", text):
            return found
    raise UnclearDestination("it is no plain list of mail addresses")


def _punycode(host: str) -> str:
    try:
        return host.encode("idna").decode().lower()
    except UnicodeError:
        raise UnclearDestination("it is no host name") from None
