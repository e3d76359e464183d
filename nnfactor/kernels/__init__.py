"""The compiled loops. They check nothing: their Python wrappers allocate, and the floors above validate."""
