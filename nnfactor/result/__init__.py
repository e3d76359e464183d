"""The result of a fit: what it holds, what applies it to data, and its file."""
