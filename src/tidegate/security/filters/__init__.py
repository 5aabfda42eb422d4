"""Filters everything that a server says, on its way to a client.

`chain.py` has the filters in their order, `FILTERS`, and runs them. `message.py` has what a filter is given.
`server_output.py` filters a server's notifications, and taints their recipient.

- Results, errors, questions, notifications, definitions and instructions all pass the same chain.
- A filter that crashes withholds the message.
- A caller is tainted before it gets the text. Only pinned definitions pass without tainting.

To add a filter, write a function in a new file here:

    import re

    from tidegate.security.filters.message import Outbound, OutboundMessage

    _TICKET = re.compile(r"TICKET-[0-9]+")


    def mask_tickets(message: OutboundMessage) -> None:
        if message.kind in (Outbound.RESULT, Outbound.ERROR):
            message.replace_strings(lambda text, field: _TICKET.sub("[ticket]", text))

Then import it in `chain.py` and name it in `FILTERS`, after `mask_secrets`.

- A filter is called for every kind of message. To take only some kinds, test `message.kind`, as above.
- Never change `message.value` in place, since other callers may share it. `replace_strings` copies what it changes. For
  any other change, build a copy and pass it to `replace`.
- A filter is on the path of every call. To skip most messages cheaply, first look for some bytes in `message.data`.
"""
