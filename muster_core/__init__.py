"""What every component shares: the object model, the settings and the RPC layer."""
