"""Authentication: keys and tokens, the OAuth server with its sign-ins, and SCIM."""
