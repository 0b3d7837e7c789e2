"""`cambrian-p serve`: the model behind OpenAI's chat API."""
