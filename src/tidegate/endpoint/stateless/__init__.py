"""Clients of the 2026-07-28 revision, whose every request stands alone."""
