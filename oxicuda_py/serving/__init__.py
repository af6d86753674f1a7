"""What a fit produces, and all that it does. A single request needs NumPy alone."""
