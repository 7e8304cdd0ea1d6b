"""Join an agent, a scorer and the gate into the audit of one log or many."""
