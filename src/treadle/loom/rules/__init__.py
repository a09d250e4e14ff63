"""The type rules of Loom's ops. Importing a module here sets `verify` on the rows of its namesake
in `dialects`, so only the rules that a file needs are loaded."""
