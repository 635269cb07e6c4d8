"""The API server: store, admission, commit and watch, behind gRPC and Kubernetes REST."""
