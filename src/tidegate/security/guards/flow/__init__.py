"""What a principal may do once it has read what an outsider wrote."""
