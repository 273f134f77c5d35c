"""What a batch holds, and the steps that it goes through."""
