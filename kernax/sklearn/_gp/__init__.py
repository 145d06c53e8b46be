"""The Gaussian process estimators."""
