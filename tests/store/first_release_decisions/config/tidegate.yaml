servers:
  db:  # From Claude Code, Gemini CLI
    command: db-mcp
    reads: [untrusted, private]  # A cautious guess. Give its tools an `effect` too

  mail:  # From Claude Code, Gemini CLI
    command: mail-mcp
    reads: [untrusted, private]  # A cautious guess. Give its tools an `effect` too

  db-codex:  # From Codex
    command: other-db-mcp
    reads: [untrusted, private]  # A cautious guess. Give its tools an `effect` too
