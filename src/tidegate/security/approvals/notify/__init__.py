"""Tells people and programs of held calls, through `guard.notify` and `guard.webhook`.

`outbox.py` is the queue, and `notifier.py` works it off. There are two kinds of `Target`: `webhook.py` posts one event
for each hold, and `messages.py` sends few messages for many holds, in the words of `wording.py`.

- A delivery is queued in the transaction that creates its hold, and is made at least once while the hold is open.
- No message, event or row has a call's arguments, and no log or row has a target's URL.
"""
