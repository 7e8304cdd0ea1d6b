"""The scorers `semantic` and `lexical`, which run on this machine."""
