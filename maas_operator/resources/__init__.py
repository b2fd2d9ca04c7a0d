"""Our custom resources as Pydantic models, and the few fields we read from neighbours."""
