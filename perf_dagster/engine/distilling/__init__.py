"""Labels most of a table with a local classifier, which learns from the model's answers to the rest."""
