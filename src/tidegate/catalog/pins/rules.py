"""The rules of pinning: what to pin when a list arrives, and what to serve afterwards. Nothing here does I/O."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from tidegate.catalog.pins.edits import edit_digests
from tidegate.catalog.pins.observed import PINNED_KINDS, ObservedDefinition, ObservedList
from tidegate.catalog.pins.queries import MAX_NAMES, PinKey, PinState, ServerPins, UpdateNotes
from tidegate.config.guard import GuardMode
from tidegate.config.servers import ServerConfig
from tidegate.core.wire.codec import encode
from tidegate.security.scan import ScanFinding

MAX_PROJECT_LISTS = 200
"""The most lists of one server that are pinned for single projects."""

_MAX_COMPARED_BYTES = 30_000
"""Forms are compared on the event loop, so larger ones are left to a person."""
_EMPTY_STATE = PinState({}, {})
_REVIEW_HINT = "`tidegate pins` shows it"


class PinnedDefinition(NamedTuple):
    """A definition that may be listed, with its digest and scan findings."""

    raw: Any
    digest: str = ""
    findings: frozenset[ScanFinding] = frozenset()
    has_changed: bool = False
    """Whether the server has since sent a different definition.

    If so, calls to it are refused until that is accepted.
    """
    only_reads: bool = False
    """Whether an administrator has said so of this tool."""


class AwaitsReview(str):
    """A reason for withholding a definition that a person can end by accepting it."""


class PinnedList(NamedTuple):
    """A list with the pins applied: the definitions to serve, and by name the reason why each other is withheld."""

    entries: list[PinnedDefinition]
    withheld: dict[str, str]


class PinPolicy(NamedTuple):
    """The settings that the rules need for one server."""

    server: ServerConfig
    mode: GuardMode
    findings_of: Callable[[ObservedDefinition], frozenset[ScanFinding]]

    def locked_digests(self, kind: str, name: str) -> Collection[str] | None:
        """Return the digests that the lock file allows under a name, or None if the server is not locked."""
        lock = self.server.locked
        return None if lock is None else lock.get(kind, {}).get(name, ())


def next_pins(observed: ObservedList, pinned: ServerPins, policy: PinPolicy) -> ServerPins:
    """Return a server's pins after this observation. They equal `pinned` if nothing needs to be written."""
    pin_state = _next_state(observed, pinned, policy)
    after = pinned._replace(states={**pinned.states, observed.pin_key: pin_state})
    if observed.project and policy.server.locked is None and (own := _next_project_state(observed, pinned, pin_state)):
        after = after._replace(projects={**pinned.projects, (observed.pin_key, observed.project): own})
    if after != pinned and after.is_waiting:
        after = after._replace(notes=_next_notes(observed, pinned, pin_state))
    return after


def _next_state(observed: ObservedList, pinned: ServerPins, policy: PinPolicy) -> PinState:
    """Return a list's pins after this observation, in which each definition is either accepted or waiting."""
    kind, is_first = observed.pin_key.kind, observed.pin_key not in pinned.states
    accepted, waiting = map(dict, pinned.states.get(observed.pin_key, _EMPTY_STATE))
    disputed, project = _disputed_names(pinned, observed), _project_state(observed, pinned)
    for name, definition in _first_by_name(observed).items():
        if definition.digest in observed.served_digests or len(accepted) + len(waiting) >= MAX_NAMES:
            continue
        known_here = project.accepted.get(name), name in waiting and project.waiting.get(name)
        if definition.digest in known_here and name in accepted and policy.server.locked is None and policy.server.pin:
            continue
        if (locked := policy.locked_digests(kind, name)) is not None:
            is_accepted = definition.is_locked_by(locked)
        elif definition.digest in pinned.reviewed or accepted.get(name) == definition.digest:
            is_accepted = True
        elif _has_accepted_edits(observed, definition, project.accepted.get(name) or accepted.get(name), pinned):
            is_accepted = not policy.findings_of(definition)
        elif is_first:
            # Another kind of client must not be a way for a change to pass as a first sight.
            is_accepted = name not in disputed or disputed[name] == definition.digest
            if former := disputed.get(name):
                accepted[name] = former
        else:
            is_new_allowed = name not in accepted and policy.mode != GuardMode.STRICT
            is_accepted = (is_new_allowed or not policy.server.pin) and not policy.findings_of(definition)
        if is_accepted:
            accepted[name] = definition.digest
        elif accepted.get(name) != definition.digest:
            waiting[name] = definition.digest
        other = observed.stored_definitions.get(waiting.get(name, ""))
        is_reordered = is_accepted and other and other.sorted_digest == definition.sorted_digest
        if is_reordered or waiting.get(name) == accepted.get(name):
            waiting.pop(name, None)
    return PinState(accepted, waiting)


def _has_accepted_edits(
    observed: ObservedList, definition: ObservedDefinition, accepted: str | None, pinned: ServerPins
) -> bool:
    """Whether a person has accepted this very change, in the form that another project or kind of client gets."""
    former = observed.stored_definitions.get(accepted or "")
    edits = pinned.notes.edits.get(definition.name or "", ()) if pinned.notes else ()
    if not (former and edits) or len(encode([former.raw, definition.raw])) > _MAX_COMPARED_BYTES:
        return False
    return any(digest in edits for digest in edit_digests(former.raw, definition.raw))


def _project_state(observed: ObservedList, pinned: ServerPins) -> PinState:
    return pinned.projects.get((observed.pin_key, observed.project), _EMPTY_STATE)


def _next_project_state(observed: ObservedList, pinned: ServerPins, shared: PinState) -> PinState | None:
    """Return a project's own pins, or None if it needs none.

    With them, its form of a definition neither hides another project's from review nor displaces it once accepted.
    """
    accepted, waiting = map(dict, _project_state(observed, pinned))
    for name, definition in _first_by_name(observed).items():
        if definition.digest == shared.accepted.get(name):
            accepted[name] = definition.digest
            if waiting.get(name) == definition.digest:
                del waiting[name]
        elif definition.digest == shared.waiting.get(name) and definition.digest != accepted.get(name):
            waiting[name] = definition.digest
            if name in shared.accepted:
                accepted.setdefault(name, shared.accepted[name])
    is_needed = waiting or (accepted and observed.pin_key not in pinned.states)
    is_kept = (observed.pin_key, observed.project) in pinned.projects
    return PinState(accepted, waiting) if is_kept or (is_needed and len(pinned.projects) < MAX_PROJECT_LISTS) else None


def _next_notes(observed: ObservedList, pinned: ServerPins, after: PinState) -> UpdateNotes:
    """Note the tools that came and went along with the changes that wait."""
    notes, pin_key = pinned.notes or UpdateNotes(), observed.pin_key
    if not pinned.is_waiting:
        notes = notes._replace(added={}, removed=[])
    if pin_key.kind != "tools" or pin_key not in pinned.states:
        return notes
    listed = _first_by_name(observed)
    known = {name for key, pin_state in pinned.states.items() if key.kind == "tools" for name in pin_state.accepted}
    added = {name: after.accepted[name] for name in listed if name in after.accepted and name not in known}
    before = _project_state(observed, pinned).accepted or pinned.states[pin_key].accepted
    gone, removed = set(notes.gone).difference(listed), {*notes.removed, *before}.difference(listed)
    return notes._replace(added={**notes.added, **added}, removed=sorted(removed - gone), gone=sorted(gone))


def stored_digests_by_name(observed: ObservedList, pinned: ServerPins) -> dict[str, list[str]]:
    """Return the digests stored under the name of each definition that is not simply accepted.

    Those of the list's own key come first, and accepted ones come before waiting ones.
    """
    pin_key = observed.pin_key
    own_state = pinned.states.get(pin_key, _EMPTY_STATE)
    alike = (pin_state for key, pin_state in pinned.states.items() if key[:3] == pin_key[:3])
    states = [_project_state(observed, pinned), own_state, *alike]
    return {
        name: [*dict.fromkeys(part[name] for pin_state in states for part in pin_state if name in part)]
        for name, definition in _first_by_name(observed).items()
        if own_state.accepted.get(name) != definition.digest or name in own_state.waiting
    }


def undo_reordering(
    observed: ObservedList, stored: Mapping[str, list[str]], policy: PinPolicy
) -> list[ObservedDefinition]:
    """Return the entries, each replaced by the first stored definition of its name that differs only in order."""

    def replaced(definition: ObservedDefinition) -> ObservedDefinition:
        locked = policy.locked_digests(observed.pin_key.kind, definition.name or "") or ()
        for digest in stored.get(definition.name or "", ()):
            other = definition if digest == definition.digest else observed.stored_definitions.get(digest)
            is_same = other and other.sorted_digest == definition.sorted_digest
            if other and is_same and (other.is_locked_by(locked) or not definition.is_locked_by(locked)):
                return other
        return definition

    return [replaced(definition) for definition in observed.entries]


def apply_pins(observed: ObservedList, pinned: ServerPins, policy: PinPolicy) -> PinnedList:
    """Decide for each definition whether to serve it, serve the pinned one in its place, or withhold it."""
    kind, pinned_list = observed.pin_key.kind, PinnedList([], {})
    if policy.mode == GuardMode.OBSERVE:
        return PinnedList([PinnedDefinition(entry.raw, entry.digest) for entry in observed.entries], {})
    if kind not in PINNED_KINDS:
        return PinnedList([PinnedDefinition(entry.raw, "", entry.findings) for entry in observed.entries], {})
    accepted = pinned.states.get(observed.pin_key, _EMPTY_STATE).accepted
    firsts, in_project = _first_by_name(observed), _project_state(observed, pinned).accepted
    if in_project and policy.server.locked is None:
        current = {name for name, definition in firsts.items() if accepted.get(name) == definition.digest}
        accepted = {**accepted, **{name: digest for name, digest in in_project.items() if name not in current}}
    for definition in observed.entries:
        name = definition.name
        if name is None:
            pinned_list.entries.append(PinnedDefinition(definition.raw))
        elif firsts[name] is not definition:
            pinned_list.withheld.setdefault(name, "an earlier one has the same name")
        elif isinstance(entry := _resolve_definition(observed, definition, accepted.get(name), pinned, policy), str):
            pinned_list.withheld[name] = entry
        else:
            pinned_list.entries.append(entry)
    return pinned_list


def _resolve_definition(
    observed: ObservedList, definition: ObservedDefinition, accepted: str | None, pinned: ServerPins, policy: PinPolicy
) -> PinnedDefinition | str:
    """Return the definition to list, or the reason why none is listed."""
    locked = policy.locked_digests(observed.pin_key.kind, definition.name or "")
    if locked is None and definition.digest == accepted:
        observed.served_digests.add(definition.digest)
    is_current = definition.digest in observed.served_digests if locked is None else definition.is_locked_by(locked)
    if not is_current:
        former = observed.stored_definitions.get(accepted or "")
        if not former or not (locked is None or former.is_locked_by(locked)):
            why = "has not been accepted" if locked is None else "is not in the lock"
            return AwaitsReview(f"it {why}. {_REVIEW_HINT}")
        definition = former
    is_trusted = locked is not None or definition.digest in pinned.reviewed
    findings = frozenset() if is_trusted else policy.findings_of(definition)
    if findings and policy.mode == GuardMode.STRICT:
        return AwaitsReview(f"the scan flags it ({', '.join(sorted(findings))}). {_REVIEW_HINT}")
    return PinnedDefinition(definition.raw, definition.digest, findings, has_changed=not is_current)


def _first_by_name(observed: ObservedList) -> Mapping[str, ObservedDefinition]:
    firsts: dict[str, ObservedDefinition] = {}
    for definition in observed.entries:
        if definition.name is not None:
            firsts.setdefault(definition.name, definition)
    return firsts


def key_to_recheck(observed: ObservedList, pinned: ServerPins, policy: PinPolicy) -> PinKey | None:
    """Return a known kind of client to list for again, if a new kind was shown definitions that no other was.

    That second listing distinguishes a server that has changed from one whose list depends on the client.
    """
    pin_key = observed.pin_key
    others = {key: pin_state for key, pin_state in pinned.states.items() if key[:3] == pin_key[:3]}
    if pin_key in others or policy.server.locked is not None or not policy.server.pin:
        return None
    known = {digest for pin_state in others.values() for part in pin_state for digest in part.values()}
    novel = {definition.name for definition in observed.entries if definition.digest not in known}
    for other, pin_state in others.items():
        if novel if policy.mode == GuardMode.STRICT else not novel.isdisjoint(pin_state.accepted):
            return other
    return None


def _disputed_names(pinned: ServerPins, observed: ObservedList) -> dict[str, str | None]:
    """Return the names that wait for review under another key, each with the digest that is accepted there."""
    seen, own = {definition.digest for definition in observed.entries}, observed.pin_key
    return {
        name: pin_state.accepted.get(name)
        for pin_key, pin_state in pinned.states.items()
        for name, digest in pin_state.waiting.items()
        if pin_key.kind == own.kind and (pin_key.person == own.person or digest in seen)
    }
