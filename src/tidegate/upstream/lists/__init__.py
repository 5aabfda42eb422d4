"""A server's lists and resources, kept in memory and up to date."""
