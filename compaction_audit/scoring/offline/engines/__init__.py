"""The pretrained models behind the scorer `semantic`, and the engines that run them."""
