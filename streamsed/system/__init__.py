"""Safe dealings with the outside: errors, files, text, URLs, settings and onnxruntime."""
