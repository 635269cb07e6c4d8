"""Whether a plan may still be committed. Muster's API server and `muster schedule` both ask here."""
