"""What people write: recipes and site files."""
