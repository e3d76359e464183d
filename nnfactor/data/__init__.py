"""The data of a fit: its checks and scale, and one class for each way of storing it."""
