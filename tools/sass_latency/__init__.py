"""Mines the latency tables of treadle.sass.schedule from what ptxas made of open-source kernels."""
