"""Models that llama.cpp loads and computes differently, whatever the file says. They have no family."""

# By classes and model types.
DIFFERENCES = {
    ("PhiMoEForCausalLM", "PhimoeForCausalLM", "phimoe"): (
        "has LayerNorm and weighs its experts with SparseMixer, but llama.cpp runs it with RMSNorm and a plain softmax"
    ),
    ("BitNetForCausalLM", "bitnet"): "gates its feed-forward blocks with a squared ReLU, but llama.cpp uses SiLU there",
    ("MPNetModel", "MPNetForMaskedLM", "MPNetForSequenceClassification", "mpnet"): (
        "adds a learned bias for each distance to its attention scores, but llama.cpp has no encoder that does"
    ),
}
