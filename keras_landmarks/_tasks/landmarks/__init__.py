"""The landmarks task: one named point of each kind on one specimen."""
