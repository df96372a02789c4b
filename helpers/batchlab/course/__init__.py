"""What runs the course: settings, corpora, lesson copies, exercises and the command."""
