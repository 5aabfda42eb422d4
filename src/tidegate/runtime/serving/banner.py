"""Prints what `tidegate serve` says as it starts: its URL, a client's config to paste, and warnings."""

import json
import shlex
from pathlib import Path

from tidegate.auth.identity.key_cache import KeyCache
from tidegate.core.principal import OWNER
from tidegate.runtime.runtime import Runtime
from tidegate.runtime.serving.control_socket import os_user
from tidegate.runtime.serving.exposure import non_loopback_hosts, warn_if_unpinned
from tidegate.runtime.serving.logs import eprint, json_logs_enabled


async def print_banner(runtime: Runtime, key_cache: KeyCache | None, url: str, data: Path) -> None:
    """Print how to reach the gateway. On a first run this also makes the owner key, which is shown only here."""
    config = runtime.config
    # With JSON logs, stderr goes to a log, which is no place for a key.
    uses_sso = bool(config.auth.oidc or config.auth.saml or config.auth.issuers)
    makes_key = key_cache and not json_logs_enabled() and not uses_sso and not config.database
    owner_key = await key_cache.create_owner_key() if key_cache and makes_key else None
    if owner_key:
        runtime.record_later("keys.create", os_user(), of=OWNER)
    eprint(f"Tidegate is listening on {url}/mcp\n")
    if key_cache and uses_sso:
        eprint(f"Give clients {config.public_url or url}/mcp. People sign in from there.\n")
    else:
        _print_client_config(f"{config.public_url or url}/mcp", data if key_cache else None, owner_key)
    eprint(f"To see it at work, run\n  tidegate console --data {shlex.quote(str(data))}\n")
    if not key_cache and (names := non_loopback_hosts(config)):
        eprint(f"warning: with --no-auth, whoever reaches {names} can use these servers too.\n")
    warn_if_unpinned(config)
    await _warn_if_state_unshared(runtime, has_keys=bool(key_cache))


def _print_client_config(url: str, keys_folder: Path | None, owner_key: str | None) -> None:
    entry: dict[str, object] = {"type": "http", "url": url}
    if keys_folder:
        entry["headers"] = {"Authorization": f"Bearer {owner_key or 'YOUR_KEY'}"}
    eprint("Paste this into a client's MCP config:\n")
    eprint(f'  {{"mcpServers": {{"tidegate": {json.dumps(entry)}}}}}\n')
    if keys_folder is None:
        eprint("No key is asked for: any program on this machine can use these servers.\n")
        return
    create = f"tidegate keys create --data {shlex.quote(str(keys_folder))}"
    if owner_key:
        eprint(f"That is the owner key, shown only this once. For another, run\n  {create}\n")
    else:
        eprint(f"To make a key, run\n  {create}\n")


async def _warn_if_state_unshared(runtime: Runtime, *, has_keys: bool) -> None:
    """Warn of replicas that lack the database, the cache or the public URL that they need to act as one."""
    config = runtime.config
    if config.cache and not config.database:
        eprint(
            "warning: with a `cache` and no `database`, gateways with other data folders share no "
            "taint, approval, key or block. Give them all one PostgreSQL.\n"
        )
    elif config.cache and has_keys and not config.public_url:
        eprint(
            "warning: with no `public_url`, an OAuth token, a sign-in or a link is good only at "
            "the replica that made it. Set it to the balancer's address. Keys need none.\n"
        )
    if config.database and not config.cache and await runtime.database.change_signal.other_gateways():
        eprint(
            "warning: other gateways use this database, and with no `cache` they share no rate "
            "or session. Give them all one, such as `cache: valkey://HOST`.\n"
        )
