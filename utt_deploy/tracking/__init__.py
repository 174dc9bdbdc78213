"""Tracking: from frames to tracks, through a model that any backend may run."""
