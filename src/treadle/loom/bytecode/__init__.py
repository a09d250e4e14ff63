"""`.loombc`, Treadle's own stored form of a module. docs/linking.md defines the format.

A released version must open in every later release. `container` is cheap to import, so that a
command which meets only text does not pay for `reader` or `writer`.
"""
