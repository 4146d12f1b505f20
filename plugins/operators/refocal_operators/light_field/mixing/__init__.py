"""The products with the matrices H, which take most of a light field's time and memory."""
