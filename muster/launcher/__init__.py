"""Starts, finds and stops clusters of real processes.

    caller -> keeper -> supervisor -> Ray -> one actor a component

The keeper and the supervisor each clean up after the other's death. Ray is imported only by the supervisor
and the actors, so that commands which talk to a running cluster start quickly.
"""

from muster.errors import ClusterFailed
from muster.launcher.cluster import Cluster, connect
from muster.launcher.control import launch, start_detached, stop
from muster.launcher.state import StateDir

__all__ = ["Cluster", "ClusterFailed", "StateDir", "connect", "launch", "start_detached", "stop"]
