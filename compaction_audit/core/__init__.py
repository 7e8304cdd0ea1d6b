"""The data models, and the helpers that every folder uses."""
