"""The validating webhooks."""
