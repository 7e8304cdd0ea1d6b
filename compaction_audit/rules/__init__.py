"""The standing rules: adding, listing, removing and suggesting them. `gate/rules.py` reads their files."""
