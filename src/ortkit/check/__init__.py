"""`ortkit check`: where a model's nodes run, whether the results are the CPU's, and how long a call takes.

`child` and `report` serve the command's own process, which needs neither ONNX Runtime nor NumPy. `child_main` and
`runner` are the child process.
"""
