"""One function for each administrative act, with its audit record."""
