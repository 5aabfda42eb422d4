"""What listens: HTTP and stdio, in every revision."""
