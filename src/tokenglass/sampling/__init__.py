"""From logits to one token: named pure stages, then one draw."""
