"""`factorize`: from a user's request, through one start or several, to a result."""
