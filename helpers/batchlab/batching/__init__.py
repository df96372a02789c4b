"""The ideas of the course, once, in NumPy alone."""
