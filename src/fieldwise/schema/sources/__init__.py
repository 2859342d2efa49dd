"""What a caller may give as a schema, turned into JSON Schema."""
