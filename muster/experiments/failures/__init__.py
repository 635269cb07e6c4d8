"""Nodes that crash and come back in the course of an experiment."""
