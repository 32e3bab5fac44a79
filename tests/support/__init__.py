"""What the tests are made of. Nothing here is a test."""
