"""Converts tagged words and chats to token ids and labels."""
