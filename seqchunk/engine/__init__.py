"""Plans and sources in, tensors out."""
