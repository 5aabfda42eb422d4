"""The authorization server, signing people in, and the pages that connect their accounts."""
