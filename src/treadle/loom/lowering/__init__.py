"""Lowers a kernel to item form: what one work-item does, in a few ops and with no views."""
