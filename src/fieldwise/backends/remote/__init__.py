"""A model on a server. Each kind of server has a file."""
