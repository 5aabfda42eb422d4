"""Authentication: who is calling. What they may do is decided in `security/`.

`identity/` checks API keys and access tokens, in `authenticator.py`, and keeps what is known of people. `oauth/` is
the OAuth authorization server, with browser sign-in. `scim/` lets a company's directory manage users and groups.

Invariants:
- A key or access token, a browser session and the SCIM token each open their own routes, and no others.
- No secret is stored in the clear, or repeated in a log or an error.
"""
