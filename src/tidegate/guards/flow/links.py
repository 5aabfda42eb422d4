"""Finding every link in a text that a mail reader, a chat or a browser might follow."""

import html
import re
import unicodedata
from collections.abc import Iterator
from urllib.parse import quote, unquote

from tidegate.core.destinations import Destination, Unclear, read_destinations, read_url
from tidegate.core.names import folded

MAX_WORK = 600_000
"""In characters looked at, of which each candidate also costs a few."""
LONGEST = 4_000

_FOR_A_NAME, _FOR_A_LINK = 20, 200
_WEB = ("http", "https")
_NETWORK = re.compile(
    r"(?:\w+\+)?(?:https?|wss?|[st]?ftps?|ssh|git|svn|rsync|smb|nfs|s3|gs|file|gopher|dict|ldaps?"
    r"|telnet|tcp|udp|grpc|rt[sm]p|smtps?|imaps?|amqps?|mqtts?|rediss?|mysql|postgres(?:ql)?"
    r"|mongodb)(?:\+\w+)?"
)
_UNMISTAKABLE = re.compile(r"www\..+|.+\.(?:com|net|org|example)")
_GENERIC_ENDING = re.compile(
    "com|net|org|edu|gov|info|biz|pro|xyz|top|dev|app|site|online|shop|store|tech|cloud|club|link"
    "|live|page|blog|news|space|website|click|fun|icu|vip|work|world|zone|ninja|email|network"
    "|digital|host|lol|wtf|example|invalid|onion|xn--.+"
)
# But for those that are far more often a file's or a field's.
_COUNTRY_ENDING = re.compile("(?!md|py|js|ts|rs|sh|go|rb|cc|cs|kt|so|db|gz|xz|id|tf|hs)[a-z]{2}")
_FILE_ENDING = re.compile(
    "md|py|[jt]sx?|rs|go|rb|cs|kt|cpp|java|php|txt|json|ya?ml|toml|xml|html?|css|csv|log|pdf|png"
    "|jpe?g|gif|svg|docx?|xlsx?"
)
_IP_ADDRESS = re.compile(r"\d+(?:\.\d+){3}")

# Browsers read `https:host` and `https:\\host` as they do `https://host`.
_START = re.compile(
    r"(?P<web>(?:https?|ftp|wss?):[/\\]*+)(?=\S)"
    r"|(?<![a-z0-9+.-])(?P<other>[a-z][a-z0-9+.-]{0,30})://(?=[^\s/])"
    r"|(?<![\w:/\\+])(?P<relative>[/\\]{2,}+)(?=\S)"
    r"|(?P<mail>mailto:)|(?P<script>javascript:\S|data:(?:text/html|image/svg))",
    re.IGNORECASE,
)
_DOTTED = re.compile(r"(?<![\w.-])[\w-]*+\.[\w.-]++")
_REST = re.compile(rf"[^\s<>]{{0,{LONGEST}}}")
_PLAIN = re.compile(r"""(?:\[[0-9a-fA-F:]*\])?[^"'`()\]{},;|*\u2013\u2014\u2018-\u201f\xab\xbb]*""")
_AUTHORITY = re.compile("[^/?#]*")
# An HTML attribute, or Markdown's <…>, in which a URL goes on after a space.
_QUOTED = re.compile(r"""(=\s*+["']|\(\s*+<)((?<=")[^"]*+|(?<=')[^']*+|(?<=<)[^<>]*+)""")
_JSON_ESCAPE = re.compile(r"\\u00([0-7][0-9a-fA-F])")
_ESCAPED = re.compile(
    r"\\(?=[:./_()-])"
    r"|[\u00ad\u034f\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff"
    r"\U000e0000-\U000e01ef]"
)
_PART_OF_A_LINK = re.compile(r"[.:/\\%&]|[^\x00-\x7f]")
# `host:8080`, and `git@host:path`.
_WITH_PORT_OR_USER = re.compile(
    r"(?:localhost|\[[0-9a-f:]++\]|[\d.]{7,15}+):\d{2,5}+(?:/|$)|[\w.-]++@[\w.-]++:\S",
    re.IGNORECASE,
)
_ALONE = re.compile(
    r"\s*+(?:[^\s@/]*+@(?=[^\s/]*[:/]))?(\[[0-9a-f:]++\]|[\w.-]++)(:\d++)?(?:[/?#]|\s*+$)"
)
_IP_VERSION_6 = re.compile(r"\[?[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}\]?", re.IGNORECASE)


def may_hold_link(text: str) -> bool:
    """A quick test that most plain arguments fail."""
    return _PART_OF_A_LINK.search(text) is not None


def is_host_alone(text: str, *, guesses: bool) -> bool:
    """Whether a whole value is an address to connect to, though it is no link in a text.

    `guesses` is for an argument that may well take one: then any likely host counts.
    """
    if _WITH_PORT_OR_USER.match(text):
        return True
    if not guesses:
        return False
    found = _ALONE.match(_as_host(text))
    if found is None:
        return _IP_VERSION_6.fullmatch(text) is not None
    host, port = found[1].rstrip("."), found[2]
    ending = host.rpartition(".")[2] if "." in host else ""
    could_be_domain = ending[1:].isalpha() and not _FILE_ENDING.fullmatch(ending)
    return bool(port or could_be_domain or host == "localhost" or _is_host(host))


def _as_host(text: str) -> str:
    return unicodedata.normalize("NFKC", text.strip()[:300]).replace("\u3002", ".").lower()


def links_in(text: str, *, guesses: bool = True) -> Iterator[Destination]:
    """`guesses` takes names like `user.email` for hosts too. Raises `Unclear`."""
    work = 0
    for form in dict.fromkeys([text, _as_rendered(text)]):
        for found in (one for pattern in (_START, _DOTTED) for one in pattern.finditer(form)):
            work += _FOR_A_NAME
            if found.re is _START or _is_bare_link(form, found, guesses):
                rest = _matched(_REST, form, found.end() if found.re is _START else found.start())
                work += _FOR_A_LINK + len(rest)
                is_bare = found.re is _DOTTED
                yield from [_url("https", rest.lstrip(".-_"))] if is_bare else _after(found, rest)
            if work > MAX_WORK:
                raise Unclear("there are too many to check")


def _as_rendered(text: str) -> str:
    """Without the escapes of JSON, HTML, Markdown and URLs, and what browsers leave out."""
    text = _JSON_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    try:
        text = unquote(html.unescape(text))
    except ValueError:
        raise Unclear("it has an entity that is no character") from None
    if not text.isascii():  # In pieces, as a long run of accents takes quadratic time.
        pieces = (text[at : at + 100] for at in range(0, len(text), 100))
        text = "".join(unicodedata.normalize("NFKC", piece) for piece in pieces)
    return _QUOTED.sub(_as_one_url, _ESCAPED.sub("", text.replace("\u3002", ".")))


def _as_one_url(quoted: re.Match[str]) -> str:
    value = re.sub("[\t\r\n]", "", quoted[2]).strip()
    if not _START.match(value):
        return quoted[0]
    return quoted[1] + re.sub(r"[\s<>]", lambda blank: quote(blank[0]), value)


def _after(start: re.Match[str], rest: str) -> list[Destination]:
    if start["script"] or len(_authority(rest)) == LONGEST:
        raise Unclear("it is a script, or too long")
    if start["mail"] and "@" in rest[len(_plain(rest)) :]:
        raise Unclear("it has more addresses")
    if start["mail"]:
        return read_destinations(_plain(rest), is_fetched=False) if rest else []
    scheme = (start["web"] or start["other"] or "https").partition(":")[0].lower()
    authority = _authority(rest)
    if start["relative"] and not re.search(r"\w\.\w|@|^(?:\[|\d+$|0[xX])|\d:\d", authority):
        return []  # A comment in code, say.
    if scheme in _WEB:
        return [_url(scheme, rest)]
    if _NETWORK.fullmatch(scheme) or _is_host(
        _plain(authority).rpartition("@")[2].partition(":")[0]
    ):
        return [Destination(folded(f"{scheme}://{authority}"))]
    return []


def _url(scheme: str, rest: str) -> Destination:
    """What looks like a sentence's punctuation ends it, unless a host could go on after that."""
    plain = _plain(rest)
    if re.search(r"@|\.\w", _authority(rest)[len(plain) :]):
        raise Unclear("its host is not plainly written")
    link = read_url(f"{scheme}://{plain}")
    is_vague = len(rest) == LONGEST or re.search(r"\.\.|%|\\", rest[len(plain) :])
    return Destination(link.entry) if is_vague else link


def _is_bare_link(text: str, name: re.Match[str], guesses: bool) -> bool:
    host = name[0].strip("._-").lower()
    before, after = text[name.start() - 1 : name.start()], text[name.end() : name.end() + 2]
    if before in ("/", "\\") or after.startswith("@") or "." not in host:
        return False
    ending, is_address = host.rpartition(".")[2], bool(_IP_ADDRESS.fullmatch(host))
    if re.match(r"[/?]\w|/\?" + r"|:\d" * is_address, after) and not name[0].endswith("."):
        return _is_host(host) or (guesses and ending.isalpha() and len(ending) > 1)
    is_likely = _is_host(host) if guesses else bool(_UNMISTAKABLE.fullmatch(host))
    return is_likely and before != "@" and not is_address


def _is_host(name: str) -> bool:
    start, _, ending = name.lower().rpartition(".")
    has_ending = _GENERIC_ENDING.fullmatch(ending) or _COUNTRY_ENDING.fullmatch(ending)
    return bool(start and (has_ending or start.startswith("www.") or _IP_ADDRESS.fullmatch(name)))


def _authority(rest: str) -> str:
    return _matched(_AUTHORITY, rest)


def _plain(rest: str) -> str:
    return _matched(_PLAIN, rest).rstrip(".:!?_~")


def _matched(pattern: re.Pattern[str], text: str, position: int = 0) -> str:
    found = pattern.match(text, position)
    return found[0] if found else ""
