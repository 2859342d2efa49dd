"""The slow and obviously right way: transformers, one whole sequence at a time, with no cache and no mask."""

from functools import cache

import numpy as np


@cache
def reference_model(folder):
    import torch
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def all_logprobs(folder, tokens):
    """[tokens, vocabulary]: the next-token log-probabilities after each token."""
    import torch

    with torch.no_grad():
        return reference_model(folder)(torch.tensor([list(tokens)])).logits[0].log_softmax(-1).numpy()


def option_probabilities(logprobs_of, sequences):
    """Runs each whole sequence alone; at each place where sequences part, takes the softmax over their tokens."""
    probabilities = []
    for sequence in sequences:
        logprobs, probability = logprobs_of(sequence), 1.0
        for place in range(1, len(sequence)):
            allowed = sorted({other[place] for other in sequences if other[:place] == sequence[:place]})
            probability *= np.exp(logprobs[place - 1, sequence[place]]) / np.exp(logprobs[place - 1, allowed]).sum()
        probabilities.append(probability)
    return np.array(probabilities)
