"""The course's pictures, all in matplotlib and all in one palette."""
