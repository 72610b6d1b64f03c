"""Judges files and builds: inspect, verify and probe."""
