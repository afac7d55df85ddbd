"""The systems of Adavanne et al. (2016), trained from scratch: an LSTM and its GMM baseline."""
