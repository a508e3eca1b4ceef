"""Describes the configurations that a search may try. Each backend infers a space, and users narrow it."""
