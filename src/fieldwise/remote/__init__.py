"""Model servers, in messages and log-probabilities. Nothing here knows of fields."""
