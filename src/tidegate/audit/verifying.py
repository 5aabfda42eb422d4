"""Walking the chain, in constant memory, to the first record that is not as it was written."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile

from tidegate.audit.checkpoints import Checkpoint
from tidegate.audit.records import FIRST_HASH, Record, chained
from tidegate.store.ledger import Ledger


class Broken(Exception):
    def __init__(self, seq: int, fault: str) -> None:
        super().__init__(f"Record {seq} {fault}.")
        self.seq = seq


@dataclass
class Verified:
    first: int
    last: int
    signed_up_to: int = 0

    @property
    def count(self) -> int:
        return self.last - self.first + 1


def verify(
    records: Iterable[Record],
    pruned: Checkpoint | None,
    checkpoints: Iterable[Checkpoint],
    keys: frozenset[str],
) -> Verified:
    """Both come in the order of their numbers. Raises `Broken`."""
    seq, hash_ = (pruned.seq, pruned.hash) if pruned else (0, FIRST_HASH)
    if pruned and not pruned.is_signed_by(keys):
        raise Broken(seq, "and those before it were removed, and no known key signed for that")
    verified = Verified(seq + 1, seq, seq)
    ahead = (checkpoint for checkpoint in checkpoints if checkpoint.seq >= verified.first)
    checkpoint = next(ahead, None)
    stream = iter(records)
    for record in stream:
        if record[0] < verified.first and seq < verified.first:
            raise Broken(record[0], "was added before the start of the chain")
        seq += 1
        if record[0] != seq:
            is_moved = record[0] < seq or any(later[0] == seq for later in stream)
            raise Broken(seq, "is out of order" if is_moved else "was removed")
        if _hash_of(record, hash_) != record[-1]:
            raise Broken(seq, "is out of order" if _is_among(stream, seq, hash_) else "was changed")
        hash_, verified.last = record[-1], seq
        while checkpoint and checkpoint.seq == seq:
            _check_signature(checkpoint, keys)
            if checkpoint.hash != hash_:
                first = min(verified.signed_up_to + 1, seq)
                raise Broken(first, f"or a later one up to {seq} was rewritten, hashes and all")
            verified.signed_up_to, checkpoint = seq, next(ahead, None)
    if checkpoint:
        _check_signature(checkpoint, keys)
        raise Broken(seq + 1, f"was removed: a signed checkpoint reaches record {checkpoint.seq}")
    return verified


def verify_stored(
    ledger: Ledger, outside: Sequence[Checkpoint], keys: frozenset[str], at_least: int | None = None
) -> Verified:
    """The whole chain, or as far as the first checkpoint that covers a given record."""
    with ledger.transaction(writes=False):
        end = next(
            (one.seq for one in _reached(ledger, outside) if at_least and one.seq >= at_least), None
        )
        records = ledger.records([("seq <= ?", end)] if end else ())
        reached = takewhile(lambda one: not end or one.seq <= end, _reached(ledger, outside))
        verified = verify(records, start_of(ledger), reached, keys)
    if verified.count and not verified.signed_up_to and not outside:
        raise Broken(verified.first, "and the rest have no checkpoint: all have been removed")
    return verified


def verify_export(
    records: Iterator[Record],
    outside: Sequence[Checkpoint],
    keys: frozenset[str],
    ledger: Ledger | None,
) -> Verified:
    """It must reach every checkpoint in `outside`, but the ledger may have grown since."""
    if (first := next(records, None)) is None:
        raise Broken(1, "was removed: the export is empty")
    starts = [*outside, *filter(None, [start_of(ledger) if ledger else None])]
    earlier = [one for one in starts if one.kind == "pruned" and one.seq < first[0]]
    start = max(earlier, key=lambda one: one.seq, default=None)
    records = chain([first], records)
    checked = _as_in(ledger, records) if ledger else records
    return verify(checked, start, (one for one in outside if one.kind == "reached"), keys)


def start_of(ledger: Ledger) -> Checkpoint | None:
    return next((Checkpoint(*row) for row in reversed(list(ledger.checkpoints("pruned")))), None)


def _reached(ledger: Ledger, outside: Sequence[Checkpoint]) -> Iterable[Checkpoint]:
    stored = (Checkpoint(*row) for row in ledger.checkpoints("reached"))
    given = (one for one in outside if one.kind == "reached")
    return heapq.merge(stored, given, key=lambda one: one.seq)


def _as_in(ledger: Ledger, records: Iterable[Record]) -> Iterator[Record]:
    """The last hash covers all that came before."""
    record: Record = ()
    for record in records:
        yield record
    if any(stored[-1] != record[-1] for stored in ledger.records([("seq = ?", record[0])])):
        raise Broken(record[0], "or an earlier one was rewritten: the database has another")


def _hash_of(record: Record, previous: str, seq: int | None = None) -> str:
    return chained(previous, seq or record[0], record[1:-1])


def _is_among(later: Iterator[Record], seq: int, previous: str) -> bool:
    """Whether the record that belongs here stands under another number."""
    return any(_hash_of(record, previous, seq) == record[-1] for record in later)


def _check_signature(checkpoint: Checkpoint, keys: frozenset[str]) -> None:
    if not checkpoint.is_signed_by(keys):
        raise Broken(
            checkpoint.seq,
            "has a checkpoint that no known key signed. If the gateway's secret was changed, "
            "give the earlier public key with --key",
        )
