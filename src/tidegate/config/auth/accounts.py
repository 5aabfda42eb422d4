"""A server's `auth`: how the gateway gets a credential for it."""

from dataclasses import replace
from typing import Any, get_args
from urllib.parse import urlsplit

from tidegate.config import addresses
from tidegate.config.auth import values
from tidegate.config.auth.model import AccountConfig, AccountType, SubjectTokenType
from tidegate.config.document import Node
from tidegate.config.model import Command, Remote
from tidegate.config.variables import Variables

_OAUTH_CLIENT_KEYS = ("client_id", "client_secret", "private_key", "scopes", "issuer")
_KEYS_BY_TYPE = {"key": ("header",), "token_exchange": (*_OAUTH_CLIENT_KEYS, "subject")}
KEYS_OF_ANY_TYPE = ("type", *(key for keys in _KEYS_BY_TYPE.values() for key in keys))


def read_account(entry: Node, address: Command | Remote, variables: Variables) -> AccountConfig | None:
    auth = entry.get("auth")
    if auth is None:
        return guess_account(address)
    if not isinstance(address, Remote):
        raise auth.error("`auth` is for a server with a `url`", "Give a command its token in `env`")
    kind = _read_choice(auth.get("type") if auth.kind == "mapping" else auth, AccountType, variables)
    if auth.kind != "mapping":
        auth = replace(auth, kind="null")
    auth.allow_only(("type", *_KEYS_BY_TYPE.get(kind, _OAUTH_CLIENT_KEYS)))
    header = values.optional(auth, "header", variables.public) or "Authorization"
    account = AccountConfig(
        kind,
        values.optional(auth, "client_id", variables.public),
        values.optional(auth, "client_secret", variables),
        values.pem(auth, "private_key", variables),
        values.scopes(auth, variables),
        values.secure_url(auth, "issuer", variables) if auth.get("issuer") else None,
        addresses.validate_header(auth.section("header"), header, "")[0],
        _read_choice(auth.get("subject"), SubjectTokenType, variables),
    )
    has_credential = account.client_secret or account.private_key
    if not account.client_id and (has_credential or not account.needs_user_connection):
        raise auth.error("`auth` has no `client_id`", "Register the gateway there, and add its id")
    if kind == "client_credentials" and not has_credential:
        raise auth.error("`auth` has no `client_secret` or `private_key`", "Add one of them")
    if _sets_header(address, header):
        raise auth.error(f"`auth` and the server's entry both set {header}", "Keep one")
    return account


def read_dialect_oauth(entry: Node, address: Command | Remote, variables: Variables) -> AccountConfig | None:
    """What a client's own file says under `oauth`, or Cursor's under `auth`."""
    account, oauth = guess_account(address), entry.get("oauth") or entry.section("auth")
    if account is None or oauth.raw_text == "false":
        return None
    if oauth.kind != "mapping":
        oauth = replace(oauth, kind="null", children=tuple)
    client_id = oauth.get("clientId", "client_id", "CLIENT_ID")
    secret = oauth.get("clientSecret", "CLIENT_SECRET")
    return replace(
        account,
        client_id=variables.public.text(client_id) if client_id else None,
        client_secret=variables.text(secret) if secret and client_id else None,
        scopes=values.scopes(oauth if oauth.get("scopes") else entry, variables),
    )


def guess_account(address: Command | Remote) -> AccountConfig | None:
    lacks_credential = isinstance(address, Remote) and not _sets_header(address, "Authorization")
    return AccountConfig(is_guessed=True) if lacks_credential else None


def _sets_header(remote: Remote, header: str) -> bool:
    in_url = ["authorization"] if urlsplit(remote.url).username is not None else []
    return header.lower() in [*map(str.lower, remote.headers), *in_url]


def _read_choice(node: Node | None, choices: Any, variables: Variables) -> Any:
    """The first is the default."""
    known = get_args(choices)
    word = variables.public.text(node).strip().replace("-", "_") if node else known[0]
    if node and word not in known:
        raise node.error(f"{node.label} is not a known kind", f"Use one of {', '.join(known)}")
    return word
