"""One reader for each way of laying out recordings and labels. Each gives a list of entries."""
