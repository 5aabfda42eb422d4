"""The web console, where a signed-in person sees what the gateway does and decides on held calls.

`routes.py` authenticates a request and hands a `PageContext` to the module of its section. Pages are rendered on the
server from `templates/`, and changes go through `admin/actions/`.

- Only a browser session opens the console. No key or token does, so an agent cannot approve its own calls.
- A person sees only their own calls and access, unless they are an administrator or an approver.
- Others' text stays text on every page, and every page works without JavaScript.
- A call from the playground passes every guard.
"""
