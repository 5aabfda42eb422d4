"""Importing the servers of AI apps, and pointing those apps at one shared gateway."""
