"""The numerical work, behind one protocol: a NumPy reference, a tuned CPU backend and CUDA."""
