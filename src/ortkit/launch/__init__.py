"""`ortkit run`: starts a program with the guard of `ortkit.target.guard` in each of its Python processes."""
