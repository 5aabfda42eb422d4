"""`search_tools`, which finds the few tools that fit a task. It never shows one that the caller may not use."""
