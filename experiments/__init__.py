"""Benchmarks, each an absl binary."""
