"""Runs a session on tensors where they are.

Every tensor becomes a `View` at the boundary (`adapters`), is checked against the model (`signature`), and is bound
by the `Engine`. `fresh` makes one call of that, and `Binding` many. All that can go wrong is decided on that checked
path. A `FastPath` only repeats a call that has passed it, and steps aside as soon as anything differs.
"""
