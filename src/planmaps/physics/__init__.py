"""Materials and how protons and X-rays see them."""
