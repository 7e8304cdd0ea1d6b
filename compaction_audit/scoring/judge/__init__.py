"""A chat model's second opinion on doubtful losses."""
