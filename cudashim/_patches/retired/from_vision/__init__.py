"""torchvision's retired interfaces. Importing these modules does not import torchvision."""
