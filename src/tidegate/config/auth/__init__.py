"""The two `auth` sections: the gateway's, which authenticates callers, and a server's, which gets it a credential.

`gateway.py` holds the first, with its parts in `keys.py`, `providers.py` and `clients.py`. `accounts.py` holds the
second. No secret appears in a `repr` or an error, and a provider's URL must be https unless it is on loopback.
"""
