"""The first stage of `bank`: numbers computed from the taps and the logits."""
