"""What else could these models have learned, and where would it show? It needs no OOD strings."""
