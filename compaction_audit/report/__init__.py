"""Renderers. They turn results into text and decide nothing."""
