"""Label files, data set layouts, splits and scene mixing."""
