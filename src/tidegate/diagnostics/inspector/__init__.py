"""Looking at one server as it is: over the gateway's transports, with no repair and no guard."""
