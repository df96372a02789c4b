"""For each exercise of a subject: another right answer, and then wrong ones."""
