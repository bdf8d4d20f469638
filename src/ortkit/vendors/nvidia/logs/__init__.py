"""The messages of CUDA and its libraries, and what they mean beside the rest of a log."""
