"""Carries what a user decided in an app, such as a deny or a trust, over to the names that the gateway gives tools.

Each app has a module here, listed in `carry.READERS`. It reads the app's settings, and reports each rule to a `Survey`,
with the additions that would say the same under the new names. `carry` then decides how each rule is to hold: in the
app, in the gateway, or by leaving its server with the app.

Invariants:

- A restriction is never dropped or loosened, and whatever else is not carried over is reported.
- A user's rules are never changed or removed. New ones are added beside them.
- An app allows only servers that it had itself, unless the user consents to the gateway being the only one who asks.
"""
