"""`ortkit run`: starts a program with the guard of `ortkit.standalone.guard` in each of its Python processes."""
