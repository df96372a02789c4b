"""Reads a user's tables, tagged sentences and chats, and writes results."""
