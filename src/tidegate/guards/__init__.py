"""The checks on a tool call, one to a file. Each is a function of the call and the tool."""
