"""The pages on which a signed-in person sees what the gateway does, and decides."""
