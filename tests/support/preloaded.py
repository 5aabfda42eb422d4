"""What the process that gateways are forked from does once, so that none of them has to."""

import gc
from importlib import import_module

from tidegate.security import scan

MODULES = """
    tidegate.cli tidegate.runtime.serving.http tidegate.security.audit.sqlite.maintenance
    tidegate.admin.console.routes
    tidegate.auth.oauth.routes tidegate.runtime.build tidegate.auth.scim.routes
    aiosqlite asyncpg cel joserfc.jwt limits.strategies sqlalchemy.dialects.postgresql
    sqlalchemy.dialects.sqlite typer._adapters uvloop valkey.asyncio
    cryptography.hazmat.primitives.asymmetric.ed25519 cryptography.hazmat.primitives.kdf.hkdf
"""

for name in MODULES.split():
    import_module(name)
scan.scan_definition({})
gc.freeze()
