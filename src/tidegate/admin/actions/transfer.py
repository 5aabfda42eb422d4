"""An installation's whole state on its way out of one database, or into another."""

from collections.abc import Iterator
from typing import Any

import msgspec
from sqlalchemy import Connection, select

from tidegate.config.storage_location import StorageLocation
from tidegate.core.errors import UserError
from tidegate.security.audit.checkpoints import Checkpoint, CheckpointSigner, read_head, write_head
from tidegate.security.audit.records import GENESIS_HASH
from tidegate.store import dump, migrations
from tidegate.store.revision import REVISION
from tidegate.store.secret import Secret
from tidegate.store.tables import audit, audit_head


def export_state(connection: Connection, storage: StorageLocation, secret: Secret) -> Iterator[Any]:
    """First the schema's revision and the audit's signed head, and then the tables."""
    if storage.postgres:
        row = connection.execute(select(audit_head)).first()
        head = Checkpoint(*row) if row else None
    else:
        head = _sqlite_audit_head(connection, storage, CheckpointSigner(secret))
    yield {"revision": REVISION, "head": msgspec.to_builtins(head)}
    yield from dump.dump(connection)


def import_state(
    connection: Connection, storage: StorageLocation, secret: Secret, values: Iterator[Any], *, is_forced: bool
) -> int:
    """In the caller's transaction. Gives the number of rows."""
    header: dict[str, Any] = next(values, {})
    signer = CheckpointSigner(secret)
    if header["revision"] not in migrations.revisions():
        raise UserError("A newer version of Tidegate made this backup. Upgrade Tidegate.")
    head = msgspec.convert(header["head"], Checkpoint)
    if filled := dump.non_empty_tables(connection):
        other = "a new database in `database`" if storage.postgres else "a new folder with --data"
        raise UserError(f"The database is not empty: `{filled[0]}` has rows. Name {other}.")
    if head.key != signer.public_key:
        if not is_forced:
            raise _wrong_secret_error()
        head = signer.sign("reached", head.seq, head.hash)
    rows = dump.load(connection, header["revision"], values)
    if storage.postgres:
        connection.execute(audit_head.delete())
        connection.execute(audit_head.insert().values(msgspec.structs.asdict(head)))
    else:
        write_head(storage.folder, head)
    return rows


def _sqlite_audit_head(connection: Connection, storage: StorageLocation, signer: CheckpointSigner) -> Checkpoint:
    """The file is up to a second behind. It is read first, so that it cannot be ahead."""
    head = read_head(storage.folder)
    if head and head.key not in signer.trusted_keys:
        raise _wrong_secret_error()
    newest = select(audit.c.seq, audit.c.hash).order_by(audit.c.seq.desc()).limit(1)
    seq, hash_ = connection.execute(newest).first() or (0, GENESIS_HASH)
    return head if head and head.seq >= seq else signer.sign("reached", seq, hash_)


def _wrong_secret_error() -> UserError:
    return UserError(
        "This installation was kept under another secret. Give that as TIDEGATE_SECRET: "
        "if none was set, it is the text of the file `secret` in its data folder."
    )
