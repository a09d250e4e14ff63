"""Control codes: which dependences they leave uncovered, and how to repair them."""
