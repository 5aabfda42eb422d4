"""Migrates a database to the current schema. Importing this imports Alembic, which is slow.

To change the schema, edit `tables.py`, add the next file to `versions/` and raise `REVISION`. Raise it too when what a
column holds, or how it is sealed, changes: that keeps older versions of Tidegate out.
"""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

_FOLDER = str(Path(__file__).parent)


def revisions() -> list[str]:
    """Return all known revisions, newest first."""
    return [script.revision for script in ScriptDirectory(_FOLDER).walk_revisions()]


def upgrade(connection: Connection, revision: str = "head") -> None:
    """Migrate inside the caller's transaction, so that an interrupted upgrade leaves nothing behind."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", _FOLDER.replace("%", "%%"))
    command.upgrade(config, revision)
