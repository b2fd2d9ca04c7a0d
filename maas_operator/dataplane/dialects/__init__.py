"""The wire formats of inference APIs: telling them apart, translating them, reading their usage."""
