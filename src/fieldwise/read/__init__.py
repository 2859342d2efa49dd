"""From a text to a result: the prompts, the reader, the readout and `decide`."""
