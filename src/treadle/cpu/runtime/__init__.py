"""Runs compiled code: the native call boundaries, and the thread pool behind them."""
