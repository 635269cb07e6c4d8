"""Choosing victims. Nothing here evicts: the result is a plan, which the API server commits."""
