"""`auth` as a whole."""

from dataclasses import replace
from urllib.parse import urlsplit

from tidegate.config.access import read_principal_tags
from tidegate.config.auth import providers, values
from tidegate.config.auth.clients import read_clients
from tidegate.config.auth.keys import read_keys
from tidegate.config.auth.model import AuthConfig
from tidegate.config.document import Node
from tidegate.config.model import Config
from tidegate.config.variables import Variables
from tidegate.core.hosts import is_loopback

KEYS = ("keys", "admins", "oidc", "saml", "scim", "issuers", "clients")
SCIM_KEYS = ("token",)


def with_auth(config: Config, root: Node, variables: Variables) -> Config:
    section, notes = root.section("auth"), list(config.notes)
    section.allow_only(KEYS)
    if config.access is None and (provider := section.get("oidc", "saml", "issuers")):
        raise provider.error(
            f"with {provider.label}, `access` is required: the whole company can sign in",
            'Add rules. To let everybody use everything: access: [{allow: "*", to: "*"}]',
        )
    oidc, saml, scim, admins = map(section.get, ("oidc", "saml", "scim", "admins"))
    if oidc and saml:
        raise saml.error("`auth` has both `oidc` and `saml`", "Keep one")
    keys = read_keys(section, variables, notes)
    auth = AuthConfig(
        providers.read_oidc(oidc, variables) if oidc else None,
        providers.read_saml(saml, variables) if saml else None,
        _read_scim_token(scim, {key.key for key in keys}, variables, notes) if scim else None,
        tuple(providers.read_issuer(one, variables) for one in section.get_list("issuers")),
    )
    # A list whose items are all commented out must not let every client in.
    if listed := section.mapping().get("clients"):
        clients, allowed = read_clients(listed, variables, notes)
        auth = replace(auth, clients=clients, allowed=allowed)
    _check_accounts(config, auth, root)
    public = urlsplit(config.public_url or "")
    if (oidc or saml) and public.scheme == "http" and not is_loopback(public.hostname or ""):
        risk = "`public_url` is not https, so sign-ins and tokens would travel in the clear"
        notes.append(root.section("public_url").note(f"{risk}. Put TLS at a proxy"))
    people = read_principal_tags(admins, variables) if admins else None
    return replace(config, keys=keys, auth=auth, admins=people, notes=tuple(notes))


def _read_scim_token(scim: Node, keys: set[str], variables: Variables, notes: list[str]) -> str:
    scim.allow_only(SCIM_KEYS)
    token = values.bearer(scim, "token", variables)
    if token in keys:
        raise scim.section("token").error("the SCIM token is also a key", "Give it its own")
    values.note_if_guessable(scim.section("token"), token, "the SCIM token", notes)
    return token


def _check_accounts(config: Config, auth: AuthConfig, root: Node) -> None:
    for name, server in config.servers.items():
        if server.account and server.account.needs_idp_tokens and not auth.oidc:
            node = root.section("servers").section(name).section("auth")
            raise node.error(
                f"`{server.account.type}` trades in a token from the person's sign-in",
                "Set up `auth.oidc`" + (", or use `subject: assertion`" if server.account.type != "id_jag" else ""),
            )
