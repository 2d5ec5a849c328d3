"""Reading and checking a file of cases."""
