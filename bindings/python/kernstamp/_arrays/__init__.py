"""Takes the arrays of any library for a call, and gives the result back in the same kind."""
