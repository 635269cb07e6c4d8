"""Records a history from a real cluster's watches, for `muster check`."""
