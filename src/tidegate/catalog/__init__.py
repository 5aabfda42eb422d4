"""What servers offer, made fit to list: repaired, named and addressable."""
