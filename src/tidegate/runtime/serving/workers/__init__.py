"""`tidegate serve --workers N`: replicas on one port, under a process that supervises them."""
