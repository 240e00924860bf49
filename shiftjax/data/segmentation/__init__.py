"""The bundled data for segmentation."""
