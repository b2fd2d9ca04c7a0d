"""The part of the sidecar that covers for Kuadrant's filter, in the stage behind it."""
