"""Starts, finds and stops clusters of real processes.

    caller -> reaper -> supervisor -> Ray -> one actor a component

The reaper and the supervisor each clean up after the other's death. Ray is imported only by the supervisor
and the actors, so that commands which talk to a running cluster start quickly.
"""

from muster.runtime.errors import ClusterFailed
from muster.runtime.launcher.cluster import Cluster, connect
from muster.runtime.launcher.control import launch, start_detached, stop
from muster.runtime.state_dir import StateDir

__all__ = ["Cluster", "ClusterFailed", "StateDir", "connect", "launch", "start_detached", "stop"]
