"""Starts, finds and stops clusters of real processes. examples/competing-gangs/demo.py shows how."""

from muster.runtime.launcher import Cluster, ClusterFailed, StateDir, connect, launch, start_detached, stop

__all__ = ["Cluster", "ClusterFailed", "StateDir", "connect", "launch", "start_detached", "stop"]
