"""The SQLite backend, which is the default: one file in the data folder, shared by the processes of one machine."""
