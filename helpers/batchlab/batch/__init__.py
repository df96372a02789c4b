"""What any batch holds, and which task it is for."""
