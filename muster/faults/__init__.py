"""Breaking a cluster on purpose: the table of active faults, their injection and their effects."""
