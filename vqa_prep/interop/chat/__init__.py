"""Exports of pictures and conversations, for the trainers of vision-language models."""
