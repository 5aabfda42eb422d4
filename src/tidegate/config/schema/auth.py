"""The `auth` of the gateway, and that of a server."""

from typing import get_args

from tidegate.config.auth import accounts, clients, keys, providers
from tidegate.config.auth.model import AccountConfig, AccountType, IssuerConfig, SamlConfig, SubjectTokenType
from tidegate.config.auth.section import KEYS, SCIM_KEYS
from tidegate.config.schema.shapes import (
    PEOPLE,
    TEXT,
    TEXTS,
    URL,
    described,
    either,
    listing,
    matching,
    one_or_more,
    section,
)
from tidegate.core.wire.codec import Object


def _kind(words: tuple[str, ...]) -> Object:
    return either({"enum": list(words)}, matching("|".join(words).replace("_", "[_-]")))


_OF_ANY_OAUTH_CLIENT = {
    "issuer": described(URL, "The authorization server."),
    "client_id": described(TEXT, "The id under which the gateway is registered there."),
    "client_secret": described(TEXT, "The secret that goes with `client_id`."),
    "scopes": described(TEXTS, "The scopes to ask for, in place of the usual ones."),
    "private_key": described(TEXT, "The gateway's key: a PEM file, or its text."),
}
_OF_ACCOUNTS = _OF_ANY_OAUTH_CLIENT | {
    "type": described(_kind(get_args(AccountType)), "The kind of credential.", AccountConfig.type),
    "header": described(TEXT, "The header that carries a user's `key`.", AccountConfig.header),
    "subject": described(_kind(get_args(SubjectTokenType)), "What `token_exchange` trades in.", AccountConfig.subject),
}
_OF_PROVIDERS = _OF_ANY_OAUTH_CLIENT | {
    "user_claim": described(TEXT, "The claim with the person's name."),
    "groups_claim": described(TEXT, "The claim with their groups.", IssuerConfig.groups_claim),
    "audience": described(TEXT, "The audience that its tokens must name."),
    "jwks_url": described(URL, "Where its keys are, if its metadata does not say."),
    "metadata": described(TEXT, "The provider's metadata: a URL, a file or the XML."),
    "entity_id": described(TEXT, "The gateway's name at the provider."),
    "user_attribute": described(TEXT, "The attribute with the person's name. Else the NameID."),
    "groups_attribute": described(TEXT, "The attribute with their groups.", SamlConfig.groups_attribute),
    "certificate": described(TEXT, "The certificate of `private_key`: a PEM file, or its text."),
}
_OF_CALLERS = {
    "key": described(TEXT, "The bearer key. Take it from a variable or a file."),
    "user": described(TEXT, "Whom it acts as."),
    "groups": described(TEXTS, "That user's groups."),
    "client": described(TEXT, "The key's id in rules and records."),
    "id": described(TEXT, "The client's id."),
    "name": described(TEXT, "The name that people are shown."),
    "redirect_uris": described(TEXTS, "Where it may receive a code."),
    "secret": described(TEXT, "The secret by which it proves itself."),
    "public_key": described(TEXT, "The key by which it proves itself: a PEM file, or its text."),
    "token": described(TEXT, "The bearer token that the directory sends."),
}
_OF_AUTH = {
    "keys": described(
        listing(section(keys.FIELDS, _OF_CALLERS, ["key", "user"])),
        "Bearer keys, beside those of `tidegate keys create`.",
    ),
    "admins": described(PEOPLE, "Who may read metrics and decide on anyone's held calls."),
    "oidc": described(
        section(providers.OIDC_KEYS, _OF_PROVIDERS, ["issuer", "client_id"]),
        "The company's OpenID Connect provider. It makes `access` required.",
    ),
    "saml": described(
        section(providers.SAML_KEYS, _OF_PROVIDERS, ["metadata"]),
        "The company's SAML provider. It makes `access` required.",
    ),
    "scim": described(section(SCIM_KEYS, _OF_CALLERS, ["token"]), "Lets a directory send people and groups."),
    "issuers": described(
        listing(section(providers.ISSUER_KEYS, _OF_PROVIDERS, ["issuer"])),
        "Other authorization servers whose tokens are accepted.",
    ),
    "clients": described(
        one_or_more(either(TEXT, section(clients.KEYS, _OF_CALLERS, ["id"]))),
        "The OAuth clients that may come: ids, redirect URIs or whole entries. If absent, any.",
    ),
}

ACCOUNT = either(_kind(get_args(AccountType)), section(accounts.KEYS_OF_ANY_TYPE, _OF_ACCOUNTS))
AUTH = section(KEYS, _OF_AUTH)
