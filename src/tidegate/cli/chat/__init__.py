"""`tidegate chat`: a person, a model behind an OpenAI-compatible API, and the gateway's tools."""
