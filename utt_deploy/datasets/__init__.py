"""Labelled photographs and videos, in the layouts that their publishers use."""
