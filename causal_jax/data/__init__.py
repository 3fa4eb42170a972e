"""Trajectories, their checks, and files in and out."""
