"""One timeline of what every process did: recording the components' marks, and turning them into spans."""
