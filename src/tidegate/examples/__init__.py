"""The small MCP servers that `tidegate demo` runs.

Each file is meant to be copied, so it imports nothing from Tidegate. Their module paths and tools are public. The
docstring of a tool, resource or prompt is the description that clients see, so editing it changes the pin.
"""
