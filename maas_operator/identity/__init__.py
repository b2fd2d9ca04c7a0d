"""Who is calling: from a request's credential to a caller or a refusal."""
