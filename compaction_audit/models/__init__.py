"""The pretrained models behind the default scorer, and the small models that we fit on top of them."""
