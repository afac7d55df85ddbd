"""The review page: a web server over one history."""
