"""A person at a browser, without the browser: it keeps cookies, and fills in any form."""

from html.parser import HTMLParser

import httpx2

from tests.support.gateway import PLAIN_HTTP


class Form(HTMLParser):
    """The first on a page."""

    def __init__(self, response):
        super().__init__()
        self.fields, self.action, self._url, self._is_over = {}, None, response.url, False
        self.feed(response.text)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form" and self.action is None:
            self.action = str(self._url.join(given.get("action") or ""))
        elif tag in ("input", "button") and "name" in given and not self._is_over:
            self.fields.setdefault(given["name"], given.get("value") or "")

    def handle_endtag(self, tag):
        self._is_over |= tag == "form"


class FormBrowser(httpx2.Client):
    def __init__(self, name="alice"):
        super().__init__(timeout=30, **PLAIN_HTTP)
        self.name = name

    def visit(self, url, until=None, **typed):
        """The last response: one that has no form, or whose next step's URL holds `until`."""
        return self.go_on(self.get(url), until, **typed)

    def go_on(self, response, until=None, **typed):
        typed = {"login": self.name, "username": self.name, "password": "pw"} | typed
        for _ in range(20):
            form = Form(response)
            step = str(response.next_request.url) if response.next_request else form.action
            if not step or "sign-out" in step or (until and until in step.partition("?")[0]):
                return response
            fields = {name: typed.get(name, value) for name, value in form.fields.items()}
            response = self.get(step) if response.next_request else self.post(step, data=fields)
        raise AssertionError(f"It goes round and round: {response.text}")

    def sign_in_by_link(self, gateway, *options):
        done = gateway.cli("login", "--user", self.name, *options)
        assert "You are signed in" in self.get(done.stdout.strip()).text, done.stderr
        return self


def query_of(response):
    """Of where a redirect leads."""
    assert response.has_redirect_location, response.text
    return dict(httpx2.URL(response.headers["location"]).params)
