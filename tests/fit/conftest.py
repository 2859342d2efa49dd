from support.fitting import full_questions, word_embedder  # noqa: F401
