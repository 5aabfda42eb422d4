"""`auth.oidc`, `auth.saml` and `auth.issuers`: those who say who a person is."""

import re

from tidegate.config.auth import values
from tidegate.config.auth.model import IssuerConfig, OidcConfig, SamlConfig
from tidegate.config.document import Node
from tidegate.config.variables import Variables

_COMMON_ISSUER_KEYS = ("issuer", "user_claim", "groups_claim")
_ATTRIBUTES = ("user_attribute", "groups_attribute")
OIDC_KEYS = (*_COMMON_ISSUER_KEYS, "client_id", "client_secret", "scopes")
ISSUER_KEYS = (*_COMMON_ISSUER_KEYS, "audience", "jwks_url")
SAML_KEYS = ("metadata", "entity_id", *_ATTRIBUTES, "certificate", "private_key")


def read_oidc(entry: Node, variables: Variables) -> OidcConfig:
    entry.allow_only(OIDC_KEYS)
    return OidcConfig(
        _read_issuer_fields(entry, variables, None),
        values.required(entry, "client_id", variables),
        values.optional(entry, "client_secret", variables),
        values.scopes(entry, variables),
    )


def read_issuer(entry: Node, variables: Variables) -> IssuerConfig:
    entry.allow_only(ISSUER_KEYS)
    return _read_issuer_fields(entry, variables, "sub")


def read_saml(entry: Node, variables: Variables) -> SamlConfig:
    entry.allow_only(SAML_KEYS)
    entry.require_extra("saml", "onelogin")
    certificate, private_key = (values.pem(entry, name, variables) for name in ("certificate", "private_key"))
    if bool(certificate) != bool(private_key):
        raise entry.error("`saml` has half of a key pair", "Give `certificate` and `private_key`")
    if certificate and private_key:
        _check_key_pair(entry, certificate, private_key)
    return SamlConfig(
        _read_metadata(entry, variables),
        values.optional(entry, "entity_id", variables),
        values.optional(entry, "user_attribute", variables),
        values.optional(entry, "groups_attribute", variables) or "groups",
        certificate,
        private_key,
    )


def _check_key_pair(entry: Node, certificate: str, private_key: str) -> None:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

    key, node = values.load_public_key("private_key", private_key), entry.section("private_key")
    if not isinstance(key, RSAPublicKey):
        raise node.error("`private_key` is no RSA key", "SAML needs one")
    if key != values.load_public_key("certificate", certificate):
        raise node.error("`private_key` is not the key of `certificate`", "Give a matching pair")


def _read_issuer_fields(entry: Node, variables: Variables, user_claim: str | None) -> IssuerConfig:
    url = values.secure_url(entry, "issuer", variables)
    return IssuerConfig(
        url.removesuffix("/.well-known/openid-configuration"),
        values.optional(entry, "user_claim", variables) or user_claim,
        values.optional(entry, "groups_claim", variables) or "groups",
        values.optional(entry, "audience", variables),
        values.secure_url(entry, "jwks_url", variables) if entry.get("jwks_url") else None,
    )


def _read_metadata(entry: Node, variables: Variables) -> str:
    text, node = values.required(entry, "metadata", variables), entry.section("metadata")
    if text.lower().startswith(("http://", "https://")):
        return values.secure_url(entry, "metadata", variables)
    if not text.startswith("<"):
        text = variables.read_file(node, variables.path(node)).strip()
    if not text.startswith("<") or not re.search(r"</(?:\w+:)?IDPSSODescriptor", text):
        raise node.error("`metadata` describes no identity provider", "Give the provider's metadata: URL or file")
    return text
