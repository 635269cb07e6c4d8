"""Users' files: YAML and JSON documents, and cluster.yaml."""
