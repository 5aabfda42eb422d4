"""`tidegate audit verify`, `checkpoint` and `prune`"""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tidegate.admin.actions.context import AdminContext, run_admin
from tidegate.cli import options
from tidegate.cli.commands.audit.selection import open_audit_store, parse_time
from tidegate.cli.terminal import eprint, show, show_json_line
from tidegate.config.storage_location import StorageLocation
from tidegate.core.errors import UserError
from tidegate.core.text import pluralize
from tidegate.runtime.serving.control import os_user
from tidegate.security.audit.records import AuditRecord, parse_export_line

if TYPE_CHECKING:
    from tidegate.security.audit.checkpoints import Checkpoint
    from tidegate.security.audit.store import AuditStore


def verify(
    file: Annotated[Path | None, typer.Argument(help="A whole export. Default: the database.")] = None,
    checkpoints: Annotated[
        list[Path] | None, typer.Option("--checkpoints", "--checkpoint", metavar="FILE", help="Ones kept elsewhere.")
    ] = None,
    keys: Annotated[list[str] | None, typer.Option("--key", metavar="KEY", help="A public key to trust.")] = None,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Check the chain and its checkpoints. Names the first record that is not as it was written."""
    from tidegate.security.audit import verify as verifying
    from tidegate.security.audit.checkpoints import CheckpointSigner, read_checkpoints
    from tidegate.store.secret import load_secret

    storage = None if file and keys else options.storage(config_file, data)
    trusted = frozenset([*(keys or ()), *(CheckpointSigner(load_secret(storage)).trusted_keys if storage else ())])
    try:
        external = [one for path in checkpoints or () for one in read_checkpoints(path)]
        with open_audit_store(storage) if storage else nullcontext() as audit_store:
            if storage and audit_store and not file:
                external += _head_checkpoints(storage, audit_store)
            external.sort(key=lambda one: one.seq)
            if file:
                verified = verifying.verify_export(_read_export(file), external, trusted, audit_store)
            else:
                assert audit_store
                verified = verifying.verify_stored(audit_store, external, trusted)
            newer = audit_store.last_seq() - verified.last if audit_store and file else 0
    except verifying.BrokenChain as broken:
        raise UserError(f"The audit does not verify. {broken}") from None
    except (OSError, ValueError) as error:
        raise UserError(f"A file cannot be read: {error}.") from None
    span = f", {verified.first} to {verified.last}" if verified.count else ""
    records = pluralize(verified.count, "record")
    show(f"The audit verifies: {records}{span}, signed up to {verified.signed_up_to}.")
    if newer > 0:
        eprint(f"warning: the database has {pluralize(newer, 'record')} after the export's last.")
    elif verified.last > verified.signed_up_to and not (file and storage):
        eprint(f"warning: no checkpoint covers the records after {verified.signed_up_to}.")


def checkpoint(config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """Print signed checkpoints of where the chain now begins and ends, to keep elsewhere."""
    for signed in run_admin(options.storage(config_file, data), lambda admin: admin.audit_maintenance.checkpoints()):
        show_json_line(signed)


def prune(
    before: Annotated[str, typer.Option("--before", "--older-than", help="A time, or an age like 90d.")],
    force: Annotated[bool, typer.Option("--force", help="Even if they do not verify.")] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Remove old records. The rest still verify."""
    cutoff = parse_time(before)

    async def prune_records(admin: AdminContext) -> int:
        return await admin.audit_maintenance.prune(cutoff, os_user(), is_forced=force)

    eprint(f"Removed {pluralize(run_admin(options.storage(config_file, data), prune_records), 'record')}.")


def _head_checkpoints(storage: StorageLocation, audit_store: "AuditStore") -> list["Checkpoint"]:
    from tidegate.security.audit.checkpoints import HEAD_FILE, Checkpoint, read_checkpoints

    if storage.postgres:
        return [Checkpoint(*head)] if (head := audit_store.head()) else []
    if (storage.folder / HEAD_FILE).exists():
        return list(read_checkpoints(storage.folder / HEAD_FILE))
    eprint(f"warning: {HEAD_FILE} is gone, so the newest records may be too.")
    return []


def _read_export(file: Path) -> Iterator[AuditRecord]:
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield parse_export_line(line.removeprefix(b"\xef\xbb\xbf"))
            except ValueError as error:
                raise ValueError(f"line {number} of {file} is no record ({error})") from None
