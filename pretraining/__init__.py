"""The training that makes the weights of `PretrainedTransformer`."""
