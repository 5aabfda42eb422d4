"""Walking the chain, in constant memory, to the first record that is not as it was written."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile

from tidegate.security.audit.checkpoints import Checkpoint
from tidegate.security.audit.records import GENESIS_HASH, AuditRecord, record_hash
from tidegate.security.audit.store import AuditStore


class BrokenChain(Exception):
    def __init__(self, seq: int, problem: str) -> None:
        super().__init__(f"Record {seq} {problem}.")
        self.seq = seq


@dataclass
class VerifiedRange:
    first: int
    last: int
    signed_up_to: int = 0

    @property
    def count(self) -> int:
        return self.last - self.first + 1


def verify(
    records: Iterable[AuditRecord], pruned: Checkpoint | None, checkpoints: Iterable[Checkpoint], keys: frozenset[str]
) -> VerifiedRange:
    """Both come in the order of their numbers. Raises `Broken`."""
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
    audit_store: AuditStore, external: Sequence[Checkpoint], keys: frozenset[str], at_least: int | None = None
) -> VerifiedRange:
    """The whole chain, or as far as the first checkpoint that covers a given record."""
    with audit_store.transaction(writes=False):
        end = next(
            (one.seq for one in _reached_checkpoints(audit_store, external) if at_least and one.seq >= at_least), None
        )
        records = audit_store.records([("seq <= ?", end)] if end else ())
        reached = takewhile(lambda one: not end or one.seq <= end, _reached_checkpoints(audit_store, external))
        verified = verify(records, last_pruned_checkpoint(audit_store), reached, keys)
    if verified.count and not verified.signed_up_to and not external:
        raise BrokenChain(verified.first, "and the rest have no checkpoint: all have been removed")
    return verified


def verify_export(
    records: Iterator[AuditRecord], external: Sequence[Checkpoint], keys: frozenset[str], audit_store: AuditStore | None
) -> VerifiedRange:
    """It must reach every checkpoint in `outside`, but the ledger may have grown since."""
    if (first := next(records, None)) is None:
        raise BrokenChain(1, "was removed: the export is empty")
    starts = [*external, *filter(None, [last_pruned_checkpoint(audit_store) if audit_store else None])]
    earlier = [one for one in starts if one.kind == "pruned" and one.seq < first[0]]
    start = max(earlier, key=lambda one: one.seq, default=None)
    records = chain([first], records)
    checked = _check_against_store(audit_store, records) if audit_store else records
    return verify(checked, start, (one for one in external if one.kind == "reached"), keys)


def last_pruned_checkpoint(audit_store: AuditStore) -> Checkpoint | None:
    return next((Checkpoint(*row) for row in reversed(list(audit_store.checkpoints("pruned")))), None)


def _reached_checkpoints(audit_store: AuditStore, external: Sequence[Checkpoint]) -> Iterable[Checkpoint]:
    stored = (Checkpoint(*row) for row in audit_store.checkpoints("reached"))
    given = (one for one in external if one.kind == "reached")
    return heapq.merge(stored, given, key=lambda one: one.seq)


def _check_against_store(audit_store: AuditStore, records: Iterable[AuditRecord]) -> Iterator[AuditRecord]:
    """The last hash covers all that came before."""
    record: AuditRecord = ()
    for record in records:
        yield record
    if any(stored[-1] != record[-1] for stored in audit_store.records([("seq = ?", record[0])])):
        raise BrokenChain(record[0], "or an earlier one was rewritten: the database has another")


def _hash_of(record: AuditRecord, previous: str, seq: int | None = None) -> str:
    return record_hash(previous, seq or record[0], record[1:-1])


def _appears_later(later: Iterator[AuditRecord], seq: int, previous: str) -> bool:
    """Whether the record that belongs here stands under another number."""
    return any(_hash_of(record, previous, seq) == record[-1] for record in later)


def _check_signature(checkpoint: Checkpoint, keys: frozenset[str]) -> None:
    if not checkpoint.is_signed_by(keys):
        raise BrokenChain(
            checkpoint.seq,
            "has a checkpoint that no known key signed. If the gateway's secret was changed, "
            "give the earlier public key with --key",
        )
