"""The tools that the gateway itself offers. Each is a `BuiltinTool`, and one entry in `registry.py`.

They are clients of the pipeline, which knows them only by that base class. A tool gives a caller nothing that the
caller may not use, and taints it with any text of a server that it passes on.
"""
