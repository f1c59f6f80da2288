"""Parameter studies: name -> description. `definitions/` has one module per name."""

STUDIES = {
    "spectrum": "The leading eigenvalues of the adjacency (after Figure 4)",
    "convergence": "Validation score against training time (after Figure 5)",
    "hops": "Score against hops, by channel and by combination (after Figure 6)",
    "normalization": "Score against the normalisation exponent (after Figure 7)",
    "precompute-scaling": "Precomputation time and RAM against hops and width (after Figure 8)",
    "embeddings": "Other embeddings in place of the spectral channel (after Table 15)",
    "noise": "Approximate pushes, removed edges and noisy features (after Table 16)",
    "toy": "The high-pass channel on a graph of nine nodes (after Figures 9 to 11)",
    "homophily": "Every model on generated graphs, from heterophilous to homophilous",
}
