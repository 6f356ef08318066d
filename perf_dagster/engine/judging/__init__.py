"""From a plan's stored replies to outcomes, and from those to a verdict and two tables."""
