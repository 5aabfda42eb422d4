"""From the entries of clients to the servers of tidegate.yaml."""
