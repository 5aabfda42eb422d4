"""JSON Schema as servers write it, made fit for clients to read and for calls to be checked."""
