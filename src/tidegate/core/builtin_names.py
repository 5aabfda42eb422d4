"""The names and limits of the search endpoint's two tools, which the Python API and the bridge need too."""

SEARCH_TOOLS, CALL_TOOLS = "search_tools", "call_tools"
MAX_CALLS = 100
NOT_IN_A_BATCH = f"Call this one by itself, and not inside `{CALL_TOOLS}`."
