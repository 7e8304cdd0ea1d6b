"""Speed and memory, measured on logs made for the purpose: `python -m benchmarks.run`."""
