"""Child processes: what they inherit, what they print, and that they end."""
