"""Put a hook into an agent's settings, and take it out again."""
