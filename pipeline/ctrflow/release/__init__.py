"""The gate, the registry's aliases, publishing and rollback."""
