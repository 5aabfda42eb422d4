"""One record, and the hash that ties it to the one before."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from tidegate.core.wire.codec import Object, decode, decode_object, encode
from tidegate.core.wire.jsonrpc import MAX_REPLY_DEPTH

GENESIS_HASH = "0" * 64


class AuditEntry(NamedTuple):
    time: str
    event: str
    """`call` before a server is asked, `outcome` after it, `refusal` instead, or `admin`."""
    call_id: str | None
    user: str | None
    client: str | None
    action: str
    """The request's method, or the administrative act."""
    server: str | None
    tool: str | None
    outcome: str | None
    detail: str
    """A JSON object."""


AuditRecord = tuple[Any, ...]
"""Its number, the fields of an `Entry`, and its hash."""

FIELDS = ("seq", *AuditEntry._fields, "hash")


def record_hash(previous_hash: str, seq: int, entry: tuple[Any, ...]) -> str:
    return sha256(encode((previous_hash, seq, *entry))).hexdigest()


def chain_entries(end: tuple[int, str], entries: Iterable[tuple[Any, ...]]) -> list[AuditRecord]:
    """As records that follow the one with this number and hash."""
    (seq, hash_), records = end, []
    for entry in entries:
        seq += 1
        hash_ = record_hash(hash_, seq, entry)
        records.append((seq, *entry, hash_))
    return records


def parse_detail(detail: bytes) -> Object | None:
    """None if it was tampered with, and is to be shown as the text that it is."""
    return decode_object(detail, MAX_REPLY_DEPTH)


def as_object(record: AuditRecord) -> Object:
    """For reading. The detail keeps its very bytes, so that an export can be verified."""
    shown: Object = dict(zip(FIELDS, record, strict=True))
    detail = str(shown["detail"]).encode()
    if parse_detail(detail) is not None and b"\n" not in detail:
        shown["detail"] = msgspec.Raw(detail)
    return shown


def parse_export_line(line: bytes) -> AuditRecord:
    """A line of an export. Raises `ValueError` if it is none."""
    try:
        raw = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    if raw.keys() != set(FIELDS):
        raise ValueError("its fields are not those of a record")
    values = {name: decode(bytes(raw[name]), MAX_REPLY_DEPTH) for name in FIELDS}
    if type(values["seq"]) is not int:
        raise ValueError("its seq is no number")
    # Written anew, so that a tool that only respaced the line has changed nothing.
    return tuple(encode(values[name]).decode() if name == "detail" else values[name] for name in FIELDS)
