"""Derives the tables in src/treadle/sass/isa/tables from what nvdisasm prints."""
