"""The block of lines to put back, and the hooks that deliver it."""
