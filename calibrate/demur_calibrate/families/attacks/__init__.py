"""Adversarial attacks, batched in torch."""
