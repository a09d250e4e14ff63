"""From a GPU provider's machine code to a call: checks, variants, cards, tuning and deployment."""
