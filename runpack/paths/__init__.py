"""The host paths that a run needs: finding, classifying, mounting and fingerprinting them."""
