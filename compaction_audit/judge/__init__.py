"""A chat model's second opinion on doubtful losses, and the labels that decide whether it may gate."""
