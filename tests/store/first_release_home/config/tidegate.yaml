servers:
  desk:
    url: http://desk.example/mcp
    tools:
      inbox: {effect: read, reads: [untrusted, private]}
      clock: {effect: read, reads: []}
      purge: {effect: read, reads: []}
      edit: {effect: read, reads: []}
      send: {effect: send, reads: [], destinations: [to]}
  mail:
    url: http://mail.example/mcp
    auth: key
    tools:
      clock: {effect: read, reads: []}

  notes:  # From Cursor
    url: "http://notes.example/mcp"
    headers:
      X-Api-Key: "${file:@HOME@/data/secrets/notes-x-api-key}"
    reads: [untrusted, private]  # A cautious guess. Give its tools an `effect` too
