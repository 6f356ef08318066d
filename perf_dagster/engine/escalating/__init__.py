"""`Escalate`: asks a second model about the rows that a rule picks from the first one's answers."""
