"""The `auth` of the gateway, and that of a server."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

SOURCE_LINK, SOURCE_CONFIG, SOURCE_SAML = "link", "config", "saml"


@dataclass(frozen=True)
class IssuerConfig:
    """Someone whose JWTs say who a person is."""

    url: str
    user_claim: str | None = None
    """None stands for an `email` that is verified."""
    groups_claim: str = "groups"
    audience: str | None = None
    jwks_url: str | None = None


@dataclass(frozen=True)
class OidcConfig:
    issuer: IssuerConfig
    client_id: str
    client_secret: str | None = field(default=None, repr=False)
    scopes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class SamlConfig:
    metadata: str
    """The provider's: a URL, or the XML itself."""
    entity_id: str | None = None
    user_attribute: str | None = None
    """None stands for the NameID."""
    groups_attribute: str = "groups"
    certificate: str | None = None
    private_key: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class OAuthClientConfig:
    id: str
    name: str
    redirect_uris: tuple[str, ...] = ()
    secret: str | None = field(default=None, repr=False)
    public_key: str | None = None
    user: str | None = None
    """Whom it acts as with client credentials."""
    groups: frozenset[str] = frozenset()


@dataclass(frozen=True)
class AuthConfig:
    oidc: OidcConfig | None = None
    saml: SamlConfig | None = None
    scim_token: str | None = field(default=None, repr=False)
    issuers: tuple[IssuerConfig, ...] = ()
    clients: Mapping[str, OAuthClientConfig] = field(default_factory=dict)
    allowed: tuple[str, ...] = ("*",)
    """The other clients, by id or redirect URI. Each may end in `*`."""

    @property
    def all_issuers(self) -> list[IssuerConfig]:
        return [*([self.oidc.issuer] if self.oidc else []), *self.issuers]

    @property
    def identity_sources(self) -> set[str]:
        """Whose word counts. Sessions and grants hold only while theirs is among them."""
        saml = [SOURCE_SAML] if self.saml else []
        return {SOURCE_LINK, SOURCE_CONFIG, *saml, *(one.url for one in self.all_issuers)}

    def secrets(self) -> set[str]:
        given = [self.scim_token, *(client.secret for client in self.clients.values())]
        given.append(self.oidc.client_secret if self.oidc else None)
        given.append(self.saml.private_key if self.saml else None)
        return set(filter(None, given))


AccountType = Literal["oauth", "key", "client_credentials", "token_exchange", "id_jag"]
SubjectTokenType = Literal["access_token", "id_token", "assertion"]


@dataclass(frozen=True)
class AccountConfig:
    """How the gateway gets a credential for a remote server."""

    type: AccountType = "oauth"
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    private_key: str | None = field(default=None, repr=False)
    scopes: tuple[str, ...] | None = None
    issuer: str | None = None
    header: str = "Authorization"
    subject: SubjectTokenType = "access_token"
    is_guessed: bool = False
    """The config gives the server no credential, so it may turn out to want OAuth."""

    @property
    def needs_user_connection(self) -> bool:
        """Whether each person has to connect their own."""
        return self.type in ("oauth", "key")

    @property
    def needs_idp_tokens(self) -> bool:
        is_exchange = self.type == "token_exchange" and self.subject != "assertion"
        return is_exchange or self.type == "id_jag"
