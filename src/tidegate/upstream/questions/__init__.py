"""The questions that a server asks during a call (elicitation, sampling and roots), and whom they are for.

The pipeline knows a question only as an `input_required` result that ends a round. A legacy server asks while the call
stays open, so such a call is suspended between rounds.

Invariants:

- A question goes only to the principal and conversation whose call caused it. If that cannot be told, it is refused.
- A suspended call is resumed once for each token, and only by its own principal.
- Resuming never sends the call to the server again.
"""
