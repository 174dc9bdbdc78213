"""Tracking whole sources into files: one, several at once, or an archive on a cluster."""
