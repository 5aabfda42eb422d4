"""The discovery documents that describe the gateway as a protected resource and as an authorization server."""

import re

from tidegate.auth.oauth.clients import AUTH_METHODS
from tidegate.auth.oauth.forms import OAuthError
from tidegate.auth.oauth.issuer import SCOPE
from tidegate.auth.oauth.jwts import ALGORITHMS
from tidegate.config.auth.gateway import AuthConfig
from tidegate.core.net.public_url import PublicUrl
from tidegate.core.wire.codec import Object
from tidegate.upstream.accounts.oauth_client import JWT_BEARER

# Matches any server or profile name, so that a stranger cannot find out which exist.
ENDPOINT_PATTERN = re.compile(r"|/metrics|(/search|/servers/[^\0]{1,200}|/profiles/[^/\0]{1,200})?/mcp")


def endpoint_for_resource(public_url: PublicUrl, resource: str) -> str:
    """Return the endpoint path that an OAuth `resource` names, or raise `invalid_target`."""
    path = public_url.path_of(resource)
    if path is None or not ENDPOINT_PATTERN.fullmatch(path):
        cause = f"The `resource` is no endpoint of this gateway, such as {public_url.base}/mcp."
        raise OAuthError("invalid_target", cause, "Check the gateway's URL in your app.")
    return path


def protected_resource_metadata(resource: str, public_url: PublicUrl, auth: AuthConfig) -> Object:
    """Return the RFC 9728 document for one endpoint."""
    external = [issuer.url for issuer in auth.issuers]
    # Clients use the first in the list. With no identity provider, only the owner can sign in at the gateway.
    servers = [public_url.base, *external] if auth.oidc or auth.saml else [*external, public_url.base]
    return {
        "resource": resource,
        "resource_name": "Tidegate",
        "authorization_servers": servers,
        "bearer_methods_supported": ["header"],
        "scopes_supported": [SCOPE],
    }


def authorization_server_metadata(public_url: PublicUrl, auth: AuthConfig) -> Object:
    """Return the RFC 8414 document."""
    paths = {"authorization": "authorize", "token": "token", "registration": "register", "revocation": "revoke"}
    grant_types = ["authorization_code", "refresh_token", "client_credentials"]
    metadata = {
        "issuer": public_url.base,
        **{f"{name}_endpoint": f"{public_url.base}/oauth/{path}" for name, path in paths.items()},
        "jwks_uri": f"{public_url.base}/oauth/jwks.json",
        "scopes_supported": [SCOPE, "offline_access"],
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": grant_types,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "token_endpoint_auth_signing_alg_values_supported": ALGORITHMS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_signing_alg_values_supported": ALGORITHMS,
        "authorization_response_iss_parameter_supported": True,
        "client_id_metadata_document_supported": True,
    }
    if auth.oidc or auth.issuers:
        grant_types.append(JWT_BEARER)
        metadata["authorization_grant_profiles_supported"] = ["urn:ietf:params:oauth:grant-profile:id-jag"]
    return metadata


def openid_configuration(public_url: PublicUrl, auth: AuthConfig) -> Object:
    """Return the server's metadata as an OpenID configuration, with two more fields that clients insist on.

    When the public URL has a path, this is the only document that clients look for below that path.
    """
    more = {"subject_types_supported": ["public"], "id_token_signing_alg_values_supported": ["ES256"]}
    return authorization_server_metadata(public_url, auth) | more
