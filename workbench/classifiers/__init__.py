"""Any classifier behind one interface: texts in, and a probability for each class out."""
