"""The servers behind the gateway: reaching them, speaking their revision, keeping them up."""
