"""How good an index's answers are, and what is doubtful in its labels."""
