"""The key service: API keys, the model list and subscription selection."""
