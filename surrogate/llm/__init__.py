"""A language model as a forecaster: its client, prompts, evaluation and fine-tuning."""
