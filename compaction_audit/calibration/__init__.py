"""Label verdicts, and measure the scorer and a judge against the labels."""
