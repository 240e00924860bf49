"""The arrays in files of fields: their formats, their axes and their order in time."""
