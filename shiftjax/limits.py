"""The largest values that are taken. Each lies above real use, so one beyond it is a slip."""

# Pixels along one side of a model's input, a crop or a tile.
SIDE = 16_384
# Room for a phone's 108 megapixels, and for half a gigabyte in memory.
PIXELS = 128_000_000
CHANNELS = 4096
CLASSES = 2**22

STAGES = 8
# Blocks in one stage.
DEPTH = 256
WIDTH = 32_768
# The side of a window, a patch or a pooling grid, and the number of registers or of views.
WINDOW = 256

BATCH = 2**20
WORKERS = 1024
STEPS = 2**31 - 1
# The frames of one input, of one training rollout, and of a forecast.
HISTORY, ROLLOUT = 1024, 100_000

# The least and the greatest values.
CROP_FRACTION = 0.05, 4.0
SCALE = 0.01, 100.0
