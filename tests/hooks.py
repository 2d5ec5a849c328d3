"""Forward hooks on transformers' models, at the places that tokenglass calls sites."""

from contextlib import ExitStack

import torch


def _child(module, *names):
    return next(getattr(module, name) for name in names if hasattr(module, name))


def place(net, site, layer):
    """The module at a site, and whether the site is its input."""
    block = _child(net.base_model, "layers", "h")[layer]
    mixer, mlp = _child(block, "self_attn", "attn", "linear_attn", "conv"), _child(block, "mlp", "feed_forward")
    if site in ("resid_pre", "resid_post"):
        return block, site == "resid_pre"
    if site in ("head_out", "mixer_out"):
        return _child(mixer, "o_proj", "c_proj", "out_proj"), site == "head_out"
    return (mlp, False) if site == "mlp_out" else (_child(mlp, "down_proj", "c_proj", "w2"), True)


def hook(net, site, layer, change):
    """`change` gets a copy of the site as [positions, width], and may alter it."""
    module, is_input = place(net, site, layer)

    def changed(value):
        if isinstance(value, tuple):
            return changed(value[0]), *value[1:]
        change((value := value.clone()).view(-1, value.shape[-1]))
        return value

    if is_input:
        return module.register_forward_pre_hook(lambda _, given: changed(given))
    return module.register_forward_hook(lambda _, __, output: changed(output))


def logits(net, ids, *changes):
    with ExitStack() as stack, torch.no_grad():
        for change in changes:
            stack.enter_context(hook(net, *change))
        return net(torch.tensor([list(ids)]), use_cache=False).logits[0]


def read(net, ids, site, layer):
    seen = []
    logits(net, ids, (site, layer, seen.append))
    return seen[0]


def setting(cells, values):
    def change(rows):
        rows[cells] = values

    return change


def adding(cells, values):
    def change(rows):
        rows[cells] += values

    return change
