"""Dynamic Resource Allocation: the devices that drivers publish, the claims on them, and what is in use."""
