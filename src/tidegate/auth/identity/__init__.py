"""Credentials, and the principals that they stand for."""
