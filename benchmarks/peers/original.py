"""The original engine, `pcd-rlcd`, as published: PyTorch in float32, with its own prompt, which it does not cache."""

import os
import sys
from contextlib import redirect_stdout
from typing import Any

from fieldwise.runtimes.checkpoint import Checkpoint
from peers.case import Case, Choice


class Original:
    def __init__(self, checkpoint: Checkpoint, case: Case, threads: int) -> None:
        checkpoint.weight_files()
        # It reads these on import.
        os.environ.update(MODEL_ID=str(checkpoint.folder), BACKEND="torch", CUDA_VISIBLE_DEVICES="")
        import pcd_rlcd
        import torch

        torch.set_num_threads(threads)
        with redirect_stdout(sys.stderr):
            model, tokenizer, _ = pcd_rlcd.get_engine()
        self._run = pcd_rlcd.run_parallel_generation
        self._case = case
        self._schema = pcd_rlcd.StructuredSchema({choice.name: _field(choice) for choice in case.choices})
        self._schema.compile_parallel_metadata(tokenizer)
        self._passes: list[int] = []
        model.register_forward_pre_hook(lambda _, inputs: self._passes.append(inputs[0].numel()))
        self._run("Warm up.", pcd_rlcd.StructuredSchema({case.choices[0].name: _field(case.choices[0])}))

    def __call__(self, text: str) -> dict[str, Any]:
        self._passes.clear()
        answer = self._run(text, self._schema)["parsed_json"]
        value = {choice.name: _typed(choice, answer[choice.name]["value"]) for choice in self._case.choices}
        return {"value": value, "tokens": sum(self._passes), "passes": len(self._passes)}


def _field(choice: Choice) -> dict[str, Any]:
    if all(isinstance(option, bool) for option in choice.options):
        return {"type": "boolean", "description": choice.description}
    return {"type": "enum", "description": choice.description, "choices": list(map(str, choice.options))}


def _typed(choice: Choice, answer: str | bool) -> Any:
    return next(option for option in choice.options if str(option) == str(answer))
