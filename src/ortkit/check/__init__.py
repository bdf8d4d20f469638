"""`ortkit check`: where a model's nodes run, whether the results are the CPU's, and how long a call takes.

`child` and `report` serve the command's own process, which needs neither ONNX Runtime nor NumPy. `examination` is
the work of the child process.
"""
