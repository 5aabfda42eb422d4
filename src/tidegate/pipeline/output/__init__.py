"""Keeping a tool's result within `max_output`, and handing out the rest in pages."""
