"""kube-scheduler's four volume plugins, and the accounts that they keep. docs/volumes.md is the guide."""
