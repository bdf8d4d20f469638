"""`ortkit doctor --ray`: facts come from every node of a Ray cluster, and are judged here."""
