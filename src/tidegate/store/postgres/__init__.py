"""The PostgreSQL backend, which replicas share. It is imported only if the config names such a database."""
