"""The content and dial code caches: their rules, their tables, and the work that keeps them equal."""
