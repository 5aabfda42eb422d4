"""Ways of carrying messages to one server and back."""
