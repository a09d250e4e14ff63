"""Argument parsing and printing for the commands."""
