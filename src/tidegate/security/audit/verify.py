"""Verifies the hash chain in constant memory, and names the first record that is not as it was written."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from operator import attrgetter

from tidegate.security.audit.checkpoints import Checkpoint
from tidegate.security.audit.records import GENESIS_HASH, AuditRecord, record_hash
from tidegate.security.audit.store import AuditStore


class BrokenChain(Exception):
    """A record was changed, moved, added or removed."""

    def __init__(self, seq: int, problem: str) -> None:
        super().__init__(f"Record {seq} {problem}.")
        self.seq = seq


@dataclass
class VerifiedRange:
    """The sequence numbers that were verified. Those after `signed_up_to` have no checkpoint yet."""

    first: int
    last: int
    signed_up_to: int = 0

    @property
    def count(self) -> int:
        return self.last - self.first + 1


def verify(
    records: Iterable[AuditRecord], pruned: Checkpoint | None, checkpoints: Iterable[Checkpoint], keys: frozenset[str]
) -> VerifiedRange:
    """Check records against each other and against checkpoints, both in sequence order. Raises `BrokenChain`."""
    seq, hash_ = (pruned.seq, pruned.hash) if pruned else (0, GENESIS_HASH)
    if pruned and not pruned.is_signed_by(keys):
        raise BrokenChain(seq, "and those before it were removed, and no known key signed for that")
    verified = VerifiedRange(seq + 1, seq, seq)
    remaining = (checkpoint for checkpoint in checkpoints if checkpoint.seq >= verified.first)
    checkpoint = next(remaining, None)
    stream = iter(records)
    for record in stream:
        if record[0] < verified.first and seq < verified.first:
            raise BrokenChain(record[0], "was added before the start of the chain")
        seq += 1
        if record[0] != seq:
            is_moved = record[0] < seq or any(later[0] == seq for later in stream)
            raise BrokenChain(seq, "is out of order" if is_moved else "was removed")
        if _hash_of(record, hash_) != record[-1]:
            raise BrokenChain(seq, "is out of order" if _appears_later(stream, seq, hash_) else "was changed")
        hash_, verified.last = record[-1], seq
        while checkpoint and checkpoint.seq == seq:
            _check_signature(checkpoint, keys)
            if checkpoint.hash != hash_:
                first = min(verified.signed_up_to + 1, seq)
                raise BrokenChain(first, f"or a later one up to {seq} was rewritten, hashes and all")
            verified.signed_up_to, checkpoint = seq, next(remaining, None)
    if checkpoint:
        _check_signature(checkpoint, keys)
        raise BrokenChain(seq + 1, f"was removed: a signed checkpoint reaches record {checkpoint.seq}")
    return verified


def verify_stored(
    store: AuditStore, external: Sequence[Checkpoint], keys: frozenset[str], at_least: int | None = None
) -> VerifiedRange:
    """Verify the whole chain in the database, or only up to the first checkpoint that covers record `at_least`."""
    with store.transaction(writes=False):
        signed = (point.seq for point in _reached_checkpoints(store, external))
        end = next((seq for seq in signed if seq >= at_least), None) if at_least else None
        records = store.records([("seq <= ?", end)] if end else ())
        reached = takewhile(lambda point: not end or point.seq <= end, _reached_checkpoints(store, external))
        verified = verify(records, last_pruned_checkpoint(store), reached, keys)
    if verified.count and not verified.signed_up_to and not external:
        raise BrokenChain(verified.first, "and the rest have no checkpoint: all have been removed")
    return verified


def verify_export(
    records: Iterator[AuditRecord], external: Sequence[Checkpoint], keys: frozenset[str], store: AuditStore | None
) -> VerifiedRange:
    """Verify an export. It must reach every `external` checkpoint, but the database may have grown since."""
    if (first := next(records, None)) is None:
        raise BrokenChain(1, "was removed: the export is empty")
    starts = [*external, *filter(None, [last_pruned_checkpoint(store) if store else None])]
    earlier = [point for point in starts if point.kind == "pruned" and point.seq < first[0]]
    start = max(earlier, key=attrgetter("seq"), default=None)
    records = chain([first], records)
    checked = _check_against_store(store, records) if store else records
    return verify(checked, start, (point for point in external if point.kind == "reached"), keys)


def last_pruned_checkpoint(store: AuditStore) -> Checkpoint | None:
    """Return the checkpoint after which the chain starts, if it was ever pruned."""
    return next((Checkpoint(*row) for row in reversed(list(store.checkpoints("pruned")))), None)


def _reached_checkpoints(store: AuditStore, external: Sequence[Checkpoint]) -> Iterable[Checkpoint]:
    stored = (Checkpoint(*row) for row in store.checkpoints("reached"))
    given = (point for point in external if point.kind == "reached")
    return heapq.merge(stored, given, key=attrgetter("seq"))


def _check_against_store(store: AuditStore, records: Iterable[AuditRecord]) -> Iterator[AuditRecord]:
    """Pass the records on, and then compare the last with the database's. Its hash covers all the others."""
    record: AuditRecord = ()
    for record in records:
        yield record
    if any(stored[-1] != record[-1] for stored in store.records([("seq = ?", record[0])])):
        raise BrokenChain(record[0], "or an earlier one was rewritten: the database has another")


def _hash_of(record: AuditRecord, previous: str, seq: int | None = None) -> str:
    return record_hash(previous, seq or record[0], record[1:-1])


def _appears_later(later: Iterator[AuditRecord], seq: int, previous: str) -> bool:
    """Whether the record that belongs here stands under another number."""
    return any(_hash_of(record, previous, seq) == record[-1] for record in later)


def _check_signature(checkpoint: Checkpoint, keys: frozenset[str]) -> None:
    if not checkpoint.is_signed_by(keys):
        advice = "If the gateway's secret was changed, give the earlier public key with --key"
        raise BrokenChain(checkpoint.seq, f"has a checkpoint that no known key signed. {advice}")
