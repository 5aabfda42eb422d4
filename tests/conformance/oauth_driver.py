"""The suite's "client" for OAuth: a gateway, and a person who opens each link that it gives."""

import asyncio
import time

from tests.support.form_browser import FormBrowser
from tests.support.gateway import AUTH, Gateway
from tests.support.oauth import EVERYBODY
from tests.support.wire import WireClient
from tidegate.auth.identity.login_links import create_login_link
from tidegate.auth.identity.vault import AccountKey, Vault
from tidegate.config.storage_location import StorageLocation
from tidegate.store.backends import open_database
from tidegate.store.one_time_tokens import OneTimeTokens
from tidegate.store.secret import load_secret

_MOST_LINKS = 6
"""More than the suite lets pass, so that it is the gateway that has to stop."""


def auth_for(scenario, context):
    auth = {name: context[name] for name in ("client_id", "client_secret") if name in context}
    if "private_key_pem" in context:
        auth["private_key"] = context["private_key_pem"]
    if "client-credentials" in scenario:
        auth["type"] = "client_credentials"
    if "idp_issuer" in context:
        auth["type"] = "id_jag"
    if "cimd" in scenario:  # The suite expects this very URL, which a gateway has as `client_id`.
        auth["client_id"] = "https://conformance-test.local/client-metadata.json"
    return {"auth": auth} if auth else {}


async def sign_in(gateway, context):
    """The suite's provider has no sign-in, and hands over the ID token that one would leave."""
    secret = load_secret(StorageLocation(gateway.data))
    async with open_database(StorageLocation(gateway.data)) as database:
        if "idp_issuer" in context:
            held = {"id_token": context["idp_id_token"], "issuer": context["idp_issuer"]}
            times = {"issued_at": time.time(), "expires_at": None}
            await Vault(database, secret).put(AccountKey("alice", ""), held | times)
        return await create_login_link(OneTimeTokens(database, secret), gateway.url(""), "alice", [], None)


def drive(scenario, folder, url, revision, context):
    server = {"url": url, "reads": []} | auth_for(scenario, context)
    settings = {}
    if "idp_issuer" in context:
        oidc = {"issuer": context["idp_issuer"], "client_id": context["idp_client_id"]}
        settings = {"auth": AUTH | {"oidc": oidc}, "access": EVERYBODY}
    with Gateway(folder, {"it": server}, **settings) as gateway:
        form_browser = FormBrowser()
        form_browser.get(asyncio.run(sign_in(gateway, context)))
        time.sleep(0.5 * bool(settings))
        client = WireClient(gateway, revision)
        for _ in range(_MOST_LINKS):
            print(result := client.call("it__test-tool"))
            link = result["_meta"].get("tidegate/verdict", {}).get("url")
            if not link or form_browser.visit(link).status_code != 200:
                break
    return result.get("isError")
