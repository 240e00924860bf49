"""How each task trains: its data, its loss and its evaluation."""
