"""Failures that are neither bad input nor a refusal by the API server."""


class ClusterFailed(Exception):
    """The cluster did not start, stop or finish its work. The message is one line."""
