"""Who may come in, and as whom the gateway goes to its servers."""
