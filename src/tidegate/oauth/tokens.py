"""The token and revocation endpoints."""

import hmac
import re
import secrets
import time
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from tidegate.approvals.taints import Holder, inherit
from tidegate.config.auth.model import BY_CONFIG
from tidegate.core.names import folded
from tidegate.core.principal import Principal
from tidegate.endpoint.http.request import Request
from tidegate.endpoint.http.services import Services
from tidegate.identity.passes import TOKEN_SECONDS, BadToken
from tidegate.oauth.bearers import still_stands
from tidegate.oauth.client_proof import proven_client
from tidegate.oauth.clients import REGISTERED, Client, Clients, is_allowed, not_allowed
from tidegate.oauth.forms import Fields, Refusal, form_of
from tidegate.oauth.issuers import Issuers, person_in
from tidegate.oauth.jwts import Jwt
from tidegate.oauth.metadata import endpoint_of
from tidegate.oauth.minting import Mint
from tidegate.store import grants
from tidegate.store.grants import Grant
from tidegate.store.tables import oauth_grants, taints
from tidegate.store.tickets import Tickets
from tidegate.upstream.accounts.client import JWT_BEARER, code_challenge
from tidegate.wire.codec import Object

GRANT_DAYS = 30
GRACE_SECONDS = 60
"""For which a refresh token still gives its successor: an app's processes often share one."""
CODE = "code"

_REUSED = "reused code"
_VERIFIER = re.compile(r"[\w.~-]{43,128}", re.ASCII)


class Tokens:
    def __init__(
        self, services: Services, mint: Mint, clients: Clients, issuers: Issuers, tickets: Tickets
    ) -> None:
        self._services = services
        self._mint = mint
        self._clients = clients
        self._issuers = issuers
        self._tickets = tickets

    async def issue(self, request: Request) -> Object:
        form = await form_of(request)
        kinds = {
            "authorization_code": self._for_code,
            "refresh_token": self._refreshed,
            "client_credentials": self._for_itself,
            JWT_BEARER: self._for_id_jag,
        }
        if (make := kinds.get(form["grant_type"])) is None:
            raise Refusal("unsupported_grant_type", f"Use one of {', '.join(kinds)}.")
        client = await self._client(request, form)
        try:
            grant = await make(client, form)
        except BadToken as fault:
            raise Refusal("invalid_grant", f"Refused: {fault}.", client=client.id) from None
        detail = {"grant": grant.id, "type": form["grant_type"].rpartition(":")[2]}
        await self._services.record("oauth.token", grant.user_name, client.id, **detail)
        return await self._mint.tokens(grant, can_be_refreshed=grant.redirect_uri is not None)

    async def revoke(self, request: Request) -> Object:
        """RFC 7009. Either kind of token ends its whole grant, and an unknown one is no error."""
        form = await form_of(request)
        client, grant_id = await self._client(request, form), None
        if refresh := self._mint.read_refresh_token(form["token"]):
            grant_id = refresh[0]
        else:
            with suppress(BadToken):
                grant_id = await self._mint.grant_id_in(Jwt.parse(form["token"]))
        if grant_id:
            await self._end(grant_id, client.id, "revoked by its client")
        return {}

    async def _for_code(self, client: Client, form: Fields) -> Grant:
        verifier, spent = form["code_verifier"], await self._tickets.spend(CODE, form["code"])
        if spent is None or spent.content["client"] != client.id:
            raise BadToken("the code is unknown, has expired or is another client's")
        code = spent.content
        is_right = hmac.compare_digest(code_challenge(verifier), code["challenge"])
        if not (is_right and _VERIFIER.fullmatch(verifier)):
            raise BadToken("the code_verifier is wrong")
        if not spent.is_first_use:
            # The first use may not have made its grant yet, and will then find this.
            await self._tickets.is_new(_REUSED, code["grant"], GRACE_SECONDS)
            await self._end_for_reuse(code)
        if form.get("redirect_uri", code["redirect_uri"]) != code["redirect_uri"]:
            raise BadToken("the redirect_uri is not that of the authorization")
        endpoint = self._narrowed(code["endpoint"], form)
        await self._clients.note_use(client)
        who = Principal(code["user"], client.id, frozenset(code["groups"]))
        grant = await self._grant(who, code["by"], endpoint, code["redirect_uri"], code["grant"])
        if await self._tickets.read(_REUSED, grant.id) is not None:
            await self._end_for_reuse(code)
        return grant

    async def _end_for_reuse(self, code: Object) -> NoReturn:
        await self._end(code["grant"], code["client"], "its code was used twice")
        raise BadToken("the code was used before, so its tokens are revoked")

    async def _refreshed(self, client: Client, form: Fields) -> Grant:
        grant_id, generation = self._mint.read_refresh_token(form["refresh_token"]) or ("", 0)
        async with self._services.database.write() as connection:
            grant, now = await grants.find_grant(connection, grant_id), time.time()
            if not (grant and grant.is_live and grant.client == client.id):
                raise BadToken("the refresh token is unknown, has expired or was revoked")
            self._check_standing(grant)
            endpoint = self._narrowed(grant.endpoint, form)
            if generation == grant.generation:
                grant = replace(grant, generation=generation + 1, rotated_at=now)
                await grants.advance_grant(connection, grant)
        if generation + 1 == grant.generation and now <= grant.rotated_at + GRACE_SECONDS:
            return replace(grant, endpoint=endpoint)
        await self._end(grant.id, client.id, "a refresh token was used twice")
        raise BadToken("the refresh token was used before, so its successors are revoked")

    async def _for_itself(self, client: Client, form: Fields) -> Grant:
        if not (client.known and client.known.user):
            cause = "Only a client that has a `user` under `auth.clients` may do this."
            raise Refusal("unauthorized_client", cause, client=client.id)
        who = Principal(client.known.user, client.id, client.known.groups)
        return await self._grant(who, BY_CONFIG, self._narrowed("", form))

    async def _for_id_jag(self, client: Client, form: Fields) -> Grant:
        """Enterprise-Managed Authorization: the company has consented in the person's place."""
        services, token = self._services, Jwt.parse(form["assertion"])
        auth = services.config.auth
        issuer = await self._issuers.check(token, auth.all_issuers)
        if token.type != "oauth-id-jag+jwt" or token.claims.get("client_id") != client.id:
            raise BadToken("the assertion is no ID-JAG for this client")
        if [one.rstrip("/") for one in token.audiences] != [services.site.url]:
            raise BadToken("the assertion is for another audience")
        if not is_allowed(auth, client.id, None):
            raise not_allowed(client.id)
        resource = token.claims.get("resource")
        resource = resource[0] if isinstance(resource, list) and len(resource) == 1 else resource
        endpoint = self._narrowed(
            endpoint_of(services.site, str(resource)) if resource else "", form
        )
        # A client with a secret may come again with the same one. Any other could be its thief.
        life, jti = token.seconds_left, token.text_of("jti")
        if not jti or not (
            client.is_confidential
            or await self._tickets.is_new("id-jag", f"{issuer.url} {jti}", life)
        ):
            raise BadToken("the assertion has no jti, or was used before")
        person = person_in(await self._issuers.completed(token.claims, issuer), issuer)
        await self._issuers.admit(person)
        await self._clients.note_use(client)
        who = Principal(person.user, client.id, frozenset(person.groups))
        return await self._grant(who, issuer.url, endpoint)

    async def _grant(
        self,
        who: Principal,
        vouched_by: str,
        endpoint: str,
        redirect_uri: str | None = None,
        grant_id: str | None = None,
    ) -> Grant:
        now, life = time.time(), GRANT_DAYS * 24 * 3600 if redirect_uri else TOKEN_SECONDS
        grant = Grant(
            id=grant_id or secrets.token_hex(16),
            person=folded(who.user),
            user_name=who.user,
            group_names=sorted(who.groups),
            client=who.client,
            redirect_uri=redirect_uri,
            vouched_by=vouched_by,
            endpoint=endpoint,
            created_at=now,
            rotated_at=now,
            expires_at=now + life,
        )
        has_registered = grant.client.startswith(REGISTERED)
        async with self._services.database.write(is_urgent=has_registered) as connection:
            self._check_standing(grant)
            if has_registered and await grants.is_first(connection, grant):
                # Nothing but its own word tells an app that has registered again from a new one.
                of_any = taints.c.client.startswith(REGISTERED)
                await inherit(connection, Holder.of(who), of_any)
            await grants.insert_grant(connection, grant)
        return grant

    def _check_standing(self, grant: Grant) -> None:
        if self._services.pipeline.directory.has_left(grant.person):
            raise BadToken("the directory has deactivated the user")
        if not still_stands(grant, self._services.config.auth):
            raise BadToken("its client or provider is no longer in the config")

    def _narrowed(self, granted: str, form: Fields) -> str:
        asked = (
            endpoint_of(self._services.site, form["resource"]) if "resource" in form else granted
        )
        if granted not in ("", asked):
            raise Refusal("invalid_target", "This `resource` is not the one that was granted.")
        return asked

    async def _end(self, grant_id: str, client_id: str, why: str) -> None:
        async with self._services.database.write() as connection:
            grant = await grants.find_grant(connection, grant_id)
            if not (grant and grant.is_live and grant.client == client_id):
                return
            await grants.revoke_grants(connection, oauth_grants.c.id == grant_id)
        self._services.note("oauth.revoke", grant.user_name, client_id, grant=grant_id, why=why)
        await self._services.follower.catch_up()

    async def _client(self, request: Request, form: Fields) -> Client:
        issuer = self._services.site.url
        return await proven_client(request, form, self._clients, self._tickets, issuer)
