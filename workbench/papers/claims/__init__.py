"""The papers' 28 claims, each with the criterion that decides it."""
