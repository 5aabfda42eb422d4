"""The gateway as an OAuth client of remote servers, with an account for each person."""
