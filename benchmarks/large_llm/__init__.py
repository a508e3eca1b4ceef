"""Measures what a large language model adds, by replaying its recorded replies to the product's prompts."""
