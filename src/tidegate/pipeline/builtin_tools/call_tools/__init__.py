"""`call_tools`, which makes several calls at once.

Each call takes the whole pipeline. The guards check them in their order, and one that fails costs the others nothing.
"""
