"""How results look in a terminal and a notebook."""
