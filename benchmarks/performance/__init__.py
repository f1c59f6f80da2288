"""Side-by-side comparisons with peers, and time and memory at scale."""
