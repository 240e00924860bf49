"""Random changes to training images, on the host and on the devices."""
