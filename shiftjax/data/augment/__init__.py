"""What happens to images on the devices, and the little that the host draws and cuts for it."""
