"""Envoy's configuration from Gateways, HTTPRoutes and Istio's objects, as Istio would write it."""
