"""The live page, which the API server's address serves."""
