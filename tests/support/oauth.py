"""An OAuth client that shows each step, for what the SDKs hide or will not do."""

import base64
import hashlib
import json

import httpx2

from tests.support.form_browser import query_of
from tests.support.gateway import eventually
from tests.support.wire import WireClient

CALLBACK = "http://127.0.0.1:9/app"
VERIFIER = "v" * 50
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode()[:43]
EVERYBODY = [{"allow": "*", "to": "*"}]


class App:
    def __init__(self, gateway, client_id=None, **metadata):
        self.gateway = gateway
        self.id = client_id
        if client_id is None:
            self.registration = register(gateway, **metadata).json()
            self.id = self.registration["client_id"]

    def url(self, **changes):
        query = {
            "response_type": "code",
            "client_id": self.id,
            "redirect_uri": CALLBACK,
            "code_challenge": CHALLENGE,
            "code_challenge_method": "S256",
            "resource": self.gateway.url(),
            "state": "s t&ate",
        }
        return str(httpx2.URL(self.gateway.url("/oauth/authorize"), params=_given(query | changes)))

    def code(self, form_browser, **changes):
        return query_of(form_browser.visit(self.url(**changes), until=CALLBACK))["code"]

    def post(self, path="/oauth/token", auth=None, **form):
        with self.gateway.http(None) as http:
            return http.post(path, data=_given({"client_id": self.id} | form), auth=auth)

    def redeem(self, code, **changes):
        form = {"code": code, "code_verifier": VERIFIER, "redirect_uri": CALLBACK}
        return self.post(grant_type="authorization_code", **form | changes)

    def tokens(self, form_browser, **changes):
        response = self.redeem(self.code(form_browser, **changes))
        assert response.status_code == 200, response.text
        return response.json()

    def refresh(self, tokens, **form):
        return self.post(grant_type="refresh_token", refresh_token=tokens["refresh_token"], **form)


def register(gateway, **metadata):
    with gateway.http(None) as http:
        return http.post("/oauth/register", json={"redirect_uris": [CALLBACK]} | metadata)


def knock(gateway, token, path="/mcp"):
    """The HTTP response to a list, asked for with a token, or with the tokens that hold one."""
    token = token if isinstance(token, str) else token["access_token"]
    with WireClient(gateway, user=token, path=path) as client:
        return client.post(client.message("tools/list"))


def is_let_in(gateway, token, path="/mcp"):
    status = knock(gateway, token, path).status_code
    assert status in (200, 401)
    return status == 200


def claims_of(token):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


def refusals(gateway, action, count=1):
    """The reasons in the audit, once there are so many."""

    def found():
        records = [one for one in gateway.audit("--event", "refusal") if one["action"] == action]
        return len(records) >= count and [one["detail"].get("reason") for one in records]

    return eventually(found)


def _given(fields):
    return {name: value for name, value in fields.items() if value is not None}
