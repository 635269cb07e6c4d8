"""One controller for workloads that are roles, each with a template and a count, and their readers."""
