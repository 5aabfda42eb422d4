"""The gateway as a stdio server, and the bridge from stdio to a running gateway."""
