"""What `Distill` buys, and how often it breaks its promise."""
