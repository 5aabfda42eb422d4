"""What is pinned at a sighting, and what is then served."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from tidegate.catalog.pins.sighting import PINNED_KINDS, Sighted, Sighting
from tidegate.config.model import Mode, ServerConfig
from tidegate.scan import Finding
from tidegate.store.pins import Pinned, Record, View

MAX_NAMES = 100_000
"""In one list of one server, ever."""

_NO_RECORD = Record({}, {})
_ACCEPT = "`tidegate pins` shows it"


class Entry(NamedTuple):
    """A definition to be listed."""

    raw: Any
    digest: str = ""
    findings: frozenset[Finding] = frozenset()
    has_changed: bool = False
    """The server now has another, so calls wait."""


class AwaitsReview(str):
    """Why a definition is withheld, where a person can end that by accepting it."""


class Listing(NamedTuple):
    entries: list[Entry]
    withheld: dict[str, str]


class Terms(NamedTuple):
    server: ServerConfig
    mode: Mode
    findings_of: Callable[[Sighted], frozenset[Finding]]

    def locked(self, kind: str, name: str) -> Collection[str] | None:
        lock = self.server.locked
        return None if lock is None else lock.get(kind, {}).get(name, ())


def record_after(sighting: Sighting, pinned: Pinned, terms: Terms) -> Record:
    kind, is_first = sighting.view.kind, sighting.view not in pinned.records
    accepted, waiting = map(dict, pinned.records.get(sighting.view, _NO_RECORD))
    suspected = _suspected(pinned, sighting)
    for name, one in _first_of_each(sighting).items():
        if one.digest in sighting.cleared or len(accepted) + len(waiting) >= MAX_NAMES:
            continue
        if (locked := terms.locked(kind, name)) is not None:
            is_taken = one.is_in(locked)
        elif one.digest in pinned.reviewed or accepted.get(name) == one.digest:
            is_taken = True
        elif is_first:
            # Another kind of client must not be a way for a change to pass as a first sight.
            is_taken = name not in suspected or suspected[name] == one.digest
            if former := suspected.get(name):
                accepted[name] = former
        else:
            is_welcome = name not in accepted and terms.mode != Mode.STRICT
            is_taken = (is_welcome or not terms.server.pin) and not terms.findings_of(one)
        if is_taken:
            accepted[name] = one.digest
        elif accepted.get(name) != one.digest:
            waiting[name] = one.digest
        other = sighting.former.get(waiting.get(name, ""))
        is_reordered = is_taken and other and other.sorted_digest == one.sorted_digest
        if is_reordered or waiting.get(name) == accepted.get(name):
            waiting.pop(name, None)
    return Record(accepted, waiting)


def namesakes(sighting: Sighting, pinned: Pinned) -> dict[str, list[str]]:
    """For each definition that is not simply accepted, the digests stored under its name.

    Those of its own view come first, and what is accepted before what waits.
    """
    view = sighting.view
    own = pinned.records.get(view, _NO_RECORD)
    records = [own, *(record for one, record in pinned.records.items() if one[:3] == view[:3])]
    return {
        name: [*dict.fromkeys(part[name] for record in records for part in record if name in part)]
        for name, one in _first_of_each(sighting).items()
        if own.accepted.get(name) != one.digest or name in own.waiting
    }


def as_pinned(sighting: Sighting, stored: Mapping[str, list[str]], terms: Terms) -> list[Sighted]:
    """The entries, each replaced by the first of its namesakes that differs only in order."""

    def replaced(one: Sighted) -> Sighted:
        locked = terms.locked(sighting.view.kind, one.name or "") or ()
        for digest in stored.get(one.name or "", ()):
            other = one if digest == one.digest else sighting.former.get(digest)
            is_same = other and other.sorted_digest == one.sorted_digest
            if other and is_same and (other.is_in(locked) or not one.is_in(locked)):
                return other
        return one

    return [replaced(one) for one in sighting.entries]


def listing_of(sighting: Sighting, pinned: Pinned, terms: Terms) -> Listing:
    kind, listing = sighting.view.kind, Listing([], {})
    if terms.mode == Mode.OBSERVE:
        return Listing([Entry(one.raw, one.digest) for one in sighting.entries], {})
    if kind not in PINNED_KINDS:
        return Listing([Entry(one.raw, "", one.findings) for one in sighting.entries], {})
    accepted = pinned.records.get(sighting.view, _NO_RECORD).accepted
    firsts = _first_of_each(sighting)
    for one in sighting.entries:
        if one.name is None:
            listing.entries.append(Entry(one.raw))
        elif firsts[one.name] is not one:
            listing.withheld.setdefault(one.name, "an earlier one has the same name")
        elif isinstance(entry := _entry(sighting, one, accepted.get(one.name), pinned, terms), str):
            listing.withheld[one.name] = entry
        else:
            listing.entries.append(entry)
    return listing


def _entry(
    sighting: Sighting, one: Sighted, accepted: str | None, pinned: Pinned, terms: Terms
) -> Entry | str:
    """What to list, or why nothing is."""
    locked = terms.locked(sighting.view.kind, one.name or "")
    if locked is None and one.digest == accepted:
        sighting.cleared.add(one.digest)
    has_changed = not (one.digest in sighting.cleared if locked is None else one.is_in(locked))
    if has_changed:
        former = sighting.former.get(accepted or "")
        if not former or not (locked is None or former.is_in(locked)):
            why = "has not been accepted" if locked is None else "is not in the lock"
            return AwaitsReview(f"it {why}. {_ACCEPT}")
        one = former
    is_vouched_for = locked is not None or one.digest in pinned.reviewed
    findings = frozenset() if is_vouched_for else terms.findings_of(one)
    if findings and terms.mode == Mode.STRICT:
        return AwaitsReview(f"the scan flags it ({', '.join(sorted(findings))}). {_ACCEPT}")
    return Entry(one.raw, one.digest, findings, has_changed)


def _first_of_each(sighting: Sighting) -> Mapping[str, Sighted]:
    firsts: dict[str, Sighted] = {}
    for one in sighting.entries:
        if one.name is not None:
            firsts.setdefault(one.name, one)
    return firsts


def unlike_view(sighting: Sighting, pinned: Pinned, terms: Terms) -> View | None:
    """For a first sight that holds what no other kind of client was shown, one such other."""
    view = sighting.view
    others = {one: record for one, record in pinned.records.items() if one[:3] == view[:3]}
    if view in others or terms.server.locked is not None or not terms.server.pin:
        return None
    known = {digest for record in others.values() for part in record for digest in part.values()}
    novel = {one.name for one in sighting.entries if one.digest not in known}
    for other, record in others.items():
        if novel if terms.mode == Mode.STRICT else not novel.isdisjoint(record.accepted):
            return other
    return None


def _suspected(pinned: Pinned, sighting: Sighting) -> dict[str, str | None]:
    """The names under which something waits in another view, each with what is accepted there."""
    seen, own = {one.digest for one in sighting.entries}, sighting.view
    return {
        name: record.accepted.get(name)
        for view, record in pinned.records.items()
        for name, digest in record.waiting.items()
        if view.kind == own.kind and (view.person == own.person or digest in seen)
    }
