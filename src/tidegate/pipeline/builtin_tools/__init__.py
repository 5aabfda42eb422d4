"""The tools that the gateway itself offers."""
