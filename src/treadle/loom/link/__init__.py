"""Linking: one module from several files. docs/linking.md has the rules."""
