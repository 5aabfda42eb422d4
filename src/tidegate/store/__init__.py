"""What outlives a process: SQL tables, their queries and their migrations."""
