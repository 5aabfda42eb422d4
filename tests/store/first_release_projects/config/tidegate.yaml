servers:
  desk:  # Mine
    url: http://desk.example/mcp

  search:  # From Claude Code, Cursor
    command: search-mcp
    cwd: @HOME@/app
    reads: [untrusted, private]  # A cautious guess. Give its tools an `effect` too

  notes:  # From Claude Code
    command: app-notes
    cwd: @HOME@/app
    reads: [untrusted, private]  # A cautious guess. Give its tools an `effect` too

  notes-cursor:  # From Cursor
    command: notes-mcp
    reads: [untrusted, private]  # A cautious guess. Give its tools an `effect` too

  db:  # From Gemini CLI
    command: db-mcp
    cwd: @HOME@/app
    reads: [untrusted, private]  # A cautious guess. Give its tools an `effect` too

  wiki:  # From Gemini CLI
    url: "http://wiki.example/mcp"
    reads: [untrusted, private]  # A cautious guess. Give its tools an `effect` too

  lint:  # From Gemini CLI
    command: sh
    args: [-c, "exec lint-mcp ${LINT_LEVEL}"]
    cwd: @HOME@/app
    env:
      LINT_LEVEL: "${LINT_LEVEL:-}"
    reads: [untrusted, private]  # A cautious guess. Give its tools an `effect` too

  db-gemini:  # From Gemini CLI
    command: db-mcp
    cwd: @HOME@/lib
    reads: [untrusted, private]  # A cautious guess. Give its tools an `effect` too
