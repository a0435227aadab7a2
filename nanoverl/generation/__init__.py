"""Getting text from models: over HTTP, or in process with transformers."""
