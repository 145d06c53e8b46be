"""What the distance and eigenvalue methods share."""
