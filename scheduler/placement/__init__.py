"""Finding nodes for all the pods of a unit, and saying why there are none."""
