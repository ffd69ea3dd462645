"""From scored images to held-out figures: numbers only."""
