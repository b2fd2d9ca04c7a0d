"""The sidecar: an Envoy ext_proc server around the pipeline."""
