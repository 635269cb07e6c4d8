"""The invariants of volumes and their claims."""
