"""The derivative of a fit, from the conditions that its solution satisfies."""
