"""The built-in plugins, one a file, under the names that kube-scheduler gives them."""
