"""Frames in, results and annotated video out."""
