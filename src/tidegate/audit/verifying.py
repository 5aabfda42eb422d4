"""Walking the chain, in constant memory, to the first record that is not as it was written."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tidegate.audit.checkpoints import Checkpoint
from tidegate.audit.records import FIRST_HASH, Record, chained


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
            continue  # Pruning was cut short.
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
