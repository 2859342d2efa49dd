"""JSON Schema and Pydantic to fields and back, with no tokens."""
