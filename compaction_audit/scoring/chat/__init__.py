"""The scorer that asks a chat model. The model points, and the code checks."""
