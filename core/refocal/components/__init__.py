"""Settings that plugins register by name: their validation, their hooks and their registry."""
