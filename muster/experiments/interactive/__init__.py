"""What `muster.simulate` and `muster.Simulation` are made of."""
