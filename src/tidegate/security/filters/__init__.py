"""Everything that a server says, on its way to a client.

It passes one chain of filters (`filters.py`), and whoever gets it is tainted first (`taint.py`).
`output.py` joins the two for one server. Only pinned definitions pass without tainting.
"""
