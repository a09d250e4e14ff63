"""The GPU executable program, which every GPU provider prints. `compiler` is the way in."""
