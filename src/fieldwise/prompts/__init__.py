"""Fields to text: the prompt, the branches, and the versioned profiles that word them."""
