"""All that works only on POSIX systems."""
