"""Classifiers of clips that read the bits of each sample (Wang, Okawa and Nishizaki)."""
