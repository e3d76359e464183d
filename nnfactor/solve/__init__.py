"""The objective, the steps that lower it, and the loop that takes them."""
