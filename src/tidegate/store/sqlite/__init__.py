"""The SQLite backend, which is the default: one file in the data folder, shared by the processes of one machine.

There is a single write lock, so a transaction that writes never has to be repeated.
"""
