"""Seeded search for violations: a seed picks a scenario, which runs in virtual time and is checked."""
