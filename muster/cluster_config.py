"""Reads cluster.yaml, or its keys as a dict, into the settings that `muster.launcher.launch` takes."""

from muster.inputs.cluster_config import load_config, node_manifests, parse_config, resolve_config

__all__ = ["load_config", "node_manifests", "parse_config", "resolve_config"]
