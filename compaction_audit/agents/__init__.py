"""One folder an agent: it turns its logs into traces, and knows its settings and hooks. See `registry.Agent`."""
