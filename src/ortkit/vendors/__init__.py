"""What is particular to one maker of accelerators, in a package for each."""
