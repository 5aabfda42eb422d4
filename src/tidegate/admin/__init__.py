"""Administration: the acts, the web console, and connecting AI apps."""
