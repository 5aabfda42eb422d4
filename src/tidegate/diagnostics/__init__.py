"""Finding out what is wrong: in a setup, in a server and in a definition."""
