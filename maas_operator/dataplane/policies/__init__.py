"""The Kuadrant policies that enforce the access decision."""
