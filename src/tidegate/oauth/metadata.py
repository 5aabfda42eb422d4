"""What the gateway publishes about itself as a resource and as an authorization server."""

import re

from tidegate.config.auth.model import Auth
from tidegate.endpoint.http.site import Site
from tidegate.oauth.clients import METHODS
from tidegate.oauth.forms import Refusal
from tidegate.oauth.jwts import ALGORITHMS
from tidegate.oauth.minting import SCOPE
from tidegate.upstream.accounts.client import JWT_BEARER
from tidegate.wire.codec import Object

# Whether or not there is such a server: a stranger is not to learn which exist.
ENDPOINT = re.compile(r"|/metrics|(/search|/servers/[^\0]{1,200}|/profiles/[^/\0]{1,200})?/mcp")


def endpoint_of(site: Site, resource: str) -> str:
    path = site.path_of(resource)
    if path is None or not ENDPOINT.fullmatch(path):
        cause = f"The `resource` is no endpoint of this gateway, such as {site.url}/mcp."
        raise Refusal("invalid_target", cause, "Check the gateway's URL in your app.")
    return path


def of_resource(resource: str, site: Site, auth: Auth) -> Object:
    outside = [issuer.url for issuer in auth.issuers]
    # Clients take the first, and without a provider, only the owner can sign in here.
    servers = [site.url, *outside] if auth.oidc or auth.saml else [*outside, site.url]
    return {
        "resource": resource,
        "resource_name": "Tidegate",
        "authorization_servers": servers,
        "bearer_methods_supported": ["header"],
        "scopes_supported": [SCOPE],
    }


def of_authorization_server(site: Site, auth: Auth) -> Object:
    paths = {"authorization": "authorize", "token": "token", "registration": "register"}
    paths["revocation"] = "revoke"
    grant_types = ["authorization_code", "refresh_token", "client_credentials"]
    metadata = {
        "issuer": site.url,
        **{f"{name}_endpoint": f"{site.url}/oauth/{path}" for name, path in paths.items()},
        "jwks_uri": f"{site.url}/oauth/jwks.json",
        "scopes_supported": [SCOPE, "offline_access"],
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": grant_types,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": METHODS,
        "token_endpoint_auth_signing_alg_values_supported": ALGORITHMS,
        "revocation_endpoint_auth_methods_supported": METHODS,
        "revocation_endpoint_auth_signing_alg_values_supported": ALGORITHMS,
        "authorization_response_iss_parameter_supported": True,
        "client_id_metadata_document_supported": True,
    }
    if auth.oidc or auth.issuers:
        grant_types.append(JWT_BEARER)
        profile = "urn:ietf:params:oauth:grant-profile:id-jag"
        metadata["authorization_grant_profiles_supported"] = [profile]
    return metadata


def in_openid_form(metadata: Object) -> Object:
    """The one place that clients try below a public URL's own path. They insist on these two."""
    more = {
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["ES256"],
    }
    return metadata | more
