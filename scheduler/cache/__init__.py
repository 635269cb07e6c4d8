"""What a scheduler knows of the cluster, including what it has decided and not yet seen."""
