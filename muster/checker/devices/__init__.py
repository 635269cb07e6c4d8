"""The invariants of devices and the claims on them."""
