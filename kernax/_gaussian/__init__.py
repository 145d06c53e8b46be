"""The linear algebra of a Gaussian process: a route for each size, and the evidence."""
