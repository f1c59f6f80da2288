"""GPU kernels: Triton products, and CSR operations in torch that run on any device."""
