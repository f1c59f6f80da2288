"""Reference logits of every built-in model in evaluation mode, from PyG layers or dense formulas.

The oracle of the model NAME is `compute_NAME_logits(parameters, config, x, a)`, where `parameters`
is the model's state dict, `x` the features and `a` the dense adjacency matrix, all in float64.
Oracles use no code from ld2bench.
"""

from helpers.oracles import message_passing, rows, transformers


def get_oracle(name):
    return (vars(rows) | vars(message_passing) | vars(transformers))[f"compute_{name}_logits"]
