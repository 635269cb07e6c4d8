"""How components talk: generated messages, transports, the watch client and fault hooks."""
