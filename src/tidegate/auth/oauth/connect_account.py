"""The pages at which a person connects their own account at an upstream server."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from tidegate.auth.identity.vault import AccountKey
from tidegate.auth.oauth.browser_sessions import BrowserSessions, SessionUser
from tidegate.auth.oauth.forms import CONTACT_ADMIN_ADVICE, OAuthError, parse_fields
from tidegate.auth.oauth.sign_in import STATE_TTL_SECONDS, SignInFlow
from tidegate.core.net.request import HttpRequest
from tidegate.core.net.safe_fetch import validate_url
from tidegate.endpoint import pages
from tidegate.runtime.runtime import Runtime
from tidegate.store.one_time_tokens import OneTimeTokens
from tidegate.upstream.accounts.auth_code_flow import AuthCodeFlow
from tidegate.upstream.accounts.credentials import AnonymousCredential
from tidegate.upstream.accounts.index import connect_path
from tidegate.upstream.accounts.oauth_client import check_iss, is_valid_token, safe_error_code, with_query
from tidegate.upstream.accounts.token_sources import TokenSource

PATH = "/oauth/connect/"

_STATE_TOKEN_KIND = "account"
_RETRY_ADVICE = "Try the tool again in your app, which gives you a link of your own."


@dataclass
class ConnectAccountPages:
    """Takes a person from a connect link to a stored credential, by OAuth or by a pasted key."""

    _runtime: Runtime
    _browser_sessions: BrowserSessions
    _sign_in: SignInFlow
    _one_time_tokens: OneTimeTokens

    async def show_form(self, request: HttpRequest) -> None:
        """Show the connect page, once the person whom the link was made for has signed in."""
        name = request.path.removeprefix(PATH)
        query, public_url = parse_fields(request.query), self._runtime.public_url
        owner = self._link_owner(request, name)
        session_user = await self._sign_in.require_user(request, PATH + name, owner)
        if session_user is None:
            return None
        _check_link_owner(session_user, owner)
        credential, flow = self._flow_for(name, session_user)
        account = credential.account
        if account.needs_idp_tokens and "again" not in query:
            return await self._sign_in.begin(request, f"{connect_path(name)}?{request.query}&again=1")
        if not account.needs_user_connection:
            return await self._show_connected(request, session_user, name)
        auth_server, scopes = await flow.plan(credential.challenge) if account.type == "oauth" else (None, [])
        endpoint = auth_server and str(auth_server.metadata.get("authorization_endpoint"))
        return await pages.render(
            request,
            "connect",
            base=public_url.base,
            visitor=session_user,
            server=name,
            action=f"{public_url.base}{connect_path(name)}?{request.query}",
            host=urlsplit(credential.url).hostname,
            authority=auth_server and validate_url(endpoint, auth_server.allowed_hosts),
            scopes=scopes,
        )

    async def handle_form(self, request: HttpRequest) -> None:
        """Store the pasted key, or redirect to the server's authorization endpoint."""
        name = request.path.removeprefix(PATH)
        session_user, form = await self._browser_sessions.read_verified_form(request)
        self._browser_sessions.check_not_blocked(session_user)
        _check_link_owner(session_user, self._link_owner(request, name))
        credential, flow = self._flow_for(name, session_user)
        if credential.account.type == "key":
            if not is_valid_token(key := form["key"].strip().removeprefix("Bearer ")):
                cause = "That is no key: it has a space or an odd character."
                raise OAuthError("invalid_request", cause, "Go back, and copy it again.")
            await flow.store_api_key(key)
            return await self._on_connected(request, session_user, name)
        url, flow_state = await flow.begin(credential.challenge)
        flow_state |= {"server": name, "person": session_user.person}
        state = await self._one_time_tokens.issue(_STATE_TOKEN_KIND, flow_state, STATE_TTL_SECONDS, session_user.person)
        return await pages.redirect(request, with_query(url, state=state))

    async def handle_callback(self, request: HttpRequest) -> None:
        """Finish the OAuth flow, if this browser is signed in as the person who began it."""
        query, session_user = parse_fields(request.query), await self._browser_sessions.current_user(request)
        if (flow_state := await self._one_time_tokens.consume(_STATE_TOKEN_KIND, query["state"])) is None:
            raise OAuthError("unsolicited", "This answer has expired, or been used.", _RETRY_ADVICE, status=403)
        if session_user is None:
            cause = "This browser is not the one that began to connect the account."
            raise OAuthError("wrong_person", cause, _RETRY_ADVICE, status=403)
        _check_link_owner(session_user, flow_state["person"])
        if not check_iss(flow_state["metadata"], query.get("iss")):
            cause = "The answer came from another authorization server than the one that was asked."
            raise OAuthError("wrong_issuer", cause, CONTACT_ADMIN_ADVICE, status=403, user=session_user.user)
        if "error" in query:
            cause = f"The account was not connected: its server said {safe_error_code(query['error'])}."
            raise OAuthError("access_denied", cause, _RETRY_ADVICE, user=session_user.user)
        await self._flow_for(flow_state["server"], session_user)[1].finish(flow_state, query["code"])
        await self._on_connected(request, session_user, flow_state["server"])

    async def _on_connected(self, request: HttpRequest, session_user: SessionUser, name: str) -> None:
        self._runtime.record_later("account.connect", session_user.user, server=name)
        await self._runtime.cache_sync.refresh()
        await self._show_connected(request, session_user, name)

    async def _show_connected(self, request: HttpRequest, session_user: SessionUser, name: str) -> None:
        base, title, message = self._runtime.public_url.base, f"{name} is connected", "You can go back to your app."
        await pages.render(request, "notice", base=base, visitor=session_user, title=title, paragraphs=[message])

    def _link_owner(self, request: HttpRequest, name: str) -> str:
        # The link is shown inside a sentence, and is often copied with the punctuation after it.
        sealed = parse_fields(request.query)["for"].rstrip(",.")
        if (owner := self._runtime.accounts.owner_of_link(name, sealed)) is None:
            raise OAuthError("used_link", "This link has expired, or was altered.", _RETRY_ADVICE, status=403)
        return owner

    def _flow_for(self, name: str, session_user: SessionUser) -> tuple[AnonymousCredential, AuthCodeFlow]:
        """Return a server's credential and OAuth flow. Access is not checked: only its users are given a link."""
        server = self._runtime.upstreams.servers.get(name)
        if not isinstance(credential := server and server.connector.credential, AnonymousCredential):
            cause = "There is no such server that takes a personal account."
            raise OAuthError("not_found", cause, CONTACT_ADMIN_ADVICE, status=404, user=session_user.user)
        account_key = AccountKey(session_user.person, name)
        source = TokenSource(self._runtime.accounts, account_key, credential.url, credential.account)
        return credential, AuthCodeFlow(source, self._runtime.public_url.base)


def _check_link_owner(session_user: SessionUser, owner: str) -> None:
    if session_user.person != owner:
        cause = f"This link was made for someone else, and you are signed in as {session_user.user}."
        advice = "If it was sent to you, do not use it. If both are you, sign out and open it again."
        oauth_error = OAuthError("wrong_person", cause, advice, status=403, user=session_user.user)
        oauth_error.session_user = session_user
        raise oauth_error
