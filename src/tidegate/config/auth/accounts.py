"""A server's `auth` section: how the gateway gets a credential for a remote server."""

from dataclasses import replace
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from tidegate.config.addresses import Command, Remote, validate_header
from tidegate.config.auth.credentials import SCOPES, pem
from tidegate.config.document import Node
from tidegate.config.schema import SCALAR, either, matching
from tidegate.config.section import Section, setting
from tidegate.config.values import ValueType, nonempty_text, secure_url, value_type
from tidegate.config.variables import Variables

AccountType = Literal["oauth", "key", "client_credentials", "token_exchange", "id_jag"]
SubjectTokenType = Literal["access_token", "id_token", "assertion"]


def _kind(literal: Any) -> ValueType[Any]:
    """One of a `Literal`'s words, in which a hyphen may stand for an underscore."""
    known = get_args(literal)

    def read(node: Node, variables: Variables) -> str:
        if (word := variables.text(node).strip().replace("-", "_")) not in known:
            raise node.error(f"{node.label} is not a known kind", f"Use one of {', '.join(known)}")
        return word

    return ValueType(either({"enum": list(known)}, matching("|".join(known).replace("_", "[_-]"))), read)


_ACCOUNT_TYPE = _kind(AccountType)


@value_type(SCALAR)
def _header_name(node: Node, variables: Variables) -> str:
    return validate_header(node, nonempty_text.read(node, variables), "")[0]


class AccountConfig(Section):
    """How the gateway gets a credential for a remote server. Which keys apply depends on `type`."""

    type: AccountType = setting(_ACCOUNT_TYPE, "The kind of credential.", default="oauth")
    header: str = setting(_header_name, "The header that carries a user's `key`.", default="Authorization")
    client_id: str | None = setting(nonempty_text, "The id under which the gateway is registered there.", default=None)
    client_secret: str | None = setting(
        nonempty_text, "The secret that goes with `client_id`.", default=None, secret=True
    )
    private_key: str | None = setting(pem, "The gateway's key: a PEM file, or its text.", default=None, secret=True)
    scopes: tuple[str, ...] | None = setting(SCOPES, "The scopes to ask for, in place of the usual ones.", default=None)
    issuer: str | None = setting(secure_url, "The authorization server.", default=None)
    subject: SubjectTokenType = setting(
        _kind(SubjectTokenType), "What `token_exchange` trades in.", default="access_token"
    )
    is_guessed: bool = False
    """Whether the account is assumed: the config gives the server no credential, so it may turn out to want OAuth."""

    @property
    def needs_user_connection(self) -> bool:
        """Whether each person has to connect an account of their own."""
        return self.type in ("oauth", "key")

    @property
    def needs_idp_tokens(self) -> bool:
        """Whether it trades in a token from the person's sign-in, which must therefore be kept."""
        is_exchange = self.type == "token_exchange" and self.subject != "assertion"
        return is_exchange or self.type == "id_jag"


ACCOUNT_SCHEMA = either(_ACCOUNT_TYPE.schema, AccountConfig.KEYS.schema())

_OAUTH_KEYS = AccountConfig.KEYS.without("header", "subject")
_KEYS_BY_TYPE = {
    "key": AccountConfig.KEYS.only("type", "header"),
    "token_exchange": AccountConfig.KEYS.without("header"),
}


def read_account(entry: Node, address: Command | Remote, variables: Variables) -> AccountConfig | None:
    """Read an entry's `auth`, which is a mapping or just its `type`."""
    auth = entry.get("auth")
    if auth is None:
        return _guess_account(address)
    if not isinstance(address, Remote):
        raise auth.error("`auth` is for a server with a `url`", "Give a command its token in `env`")
    type_node = auth.get("type") if auth.kind == "mapping" else auth
    account = AccountConfig(_ACCOUNT_TYPE.read(type_node, variables.public)) if type_node else AccountConfig()
    if auth.kind == "mapping":
        account = AccountConfig(**_KEYS_BY_TYPE.get(account.type, _OAUTH_KEYS).read_strictly(auth, variables))
    has_credential = account.client_secret or account.private_key
    if not account.client_id and (has_credential or not account.needs_user_connection):
        raise auth.error("`auth` has no `client_id`", "Register the gateway there, and add its id")
    if account.type == "client_credentials" and not has_credential:
        raise auth.error("`auth` has no `client_secret` or `private_key`", "Add one of them")
    if _sets_header(address, account.header):
        raise auth.error(f"`auth` and the server's entry both set {account.header}", "Keep one")
    return account


def read_dialect_oauth(entry: Node, address: Command | Remote, variables: Variables) -> AccountConfig | None:
    """Read the OAuth client that a client's own file gives under `oauth`, or Cursor's under `auth`."""
    account, oauth = _guess_account(address), entry.get("oauth") or entry.section("auth")
    if account is None or oauth.raw_text == "false":
        return None
    if oauth.kind != "mapping":
        oauth = replace(oauth, kind="null", children=tuple)
    client_id = oauth.get("clientId", "client_id", "CLIENT_ID")
    secret = oauth.get("clientSecret", "client_secret", "CLIENT_SECRET")
    scopes = oauth.get("scopes", "scope") or entry.get("scopes")
    return replace(
        account,
        client_id=variables.public.text(client_id) if client_id else None,
        client_secret=variables.text(secret) if secret and client_id else None,
        scopes=SCOPES.read(scopes, variables.public) if scopes else None,
    )


def _guess_account(address: Command | Remote) -> AccountConfig | None:
    lacks_credential = isinstance(address, Remote) and not _sets_header(address, "Authorization")
    return AccountConfig(is_guessed=True) if lacks_credential else None


def _sets_header(remote: Remote, header: str) -> bool:
    in_url = ["authorization"] if urlsplit(remote.url).username is not None else []
    return header.lower() in [*map(str.lower, remote.headers), *in_url]
