"""Runs a session on tensors where they are.

An adapter turns each tensor into a `View`, which is validated against the model's `Signature` and bound by the
`Engine`. Every wait and event of a call belongs to its `Order`. `SingleCall` is `session(feed)`. A `Binding` makes many
calls: all that can go wrong is decided on its `ValidatedPath`, and a `FastPath` only repeats a call that has passed
there, stepping aside as soon as anything differs.
"""
