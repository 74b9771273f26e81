"""`runpack build`: freezes the code and the image of a recipe into a bundle."""
