"""Ask a chat model: text in, text out. `run/ask.py` turns the flags into a `Chat`."""
