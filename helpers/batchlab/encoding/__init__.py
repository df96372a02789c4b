"""From words and their tags to token ids and targets."""
