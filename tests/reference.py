"""transformers in float32, as the outside reference."""

import numpy as np
import torch
import transformers


def load(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")


def log_softmax(logits):
    return torch.log_softmax(torch.as_tensor(logits).double(), -1).numpy()


def worst_difference(model, reference, ids):
    """The largest difference in log-probability, over every position and every token."""
    with torch.no_grad():
        theirs = reference(torch.tensor([list(ids)])).logits[0]
    return float(np.abs(log_softmax(model.logits(ids)) - log_softmax(theirs)).max())
