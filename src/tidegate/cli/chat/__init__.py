"""`tidegate chat`, in which a person talks to a model that uses the gateway's tools.

The model is behind an OpenAI-compatible API (`provider`), and the tools are reached through `tidegate.api`. `session`
runs the prompt loop, and `conversation` runs the model's tool loop.

Invariants:

- Only the person decides on a held call. No text from the model or a server counts as a decision.
- Everything is written through `ChatTerminal`, which escapes control characters.
- No tool runs before the model's reply is complete.
- However a turn ends, the history stays valid for the model's API.
"""
