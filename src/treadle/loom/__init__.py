"""Loom: its dialects, specialization, lint and the checking interpreter."""
