"""What sessions and bindings ask of CUDA itself: contexts, streams, events and memory.

All of it goes to the driver, whose interface is the same for every CUDA release and every tensor library. Locks are
taken in one order: a binding's, a session's, and then the gate.
"""
