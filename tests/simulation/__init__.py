"""The production server and node cores, and the real store, in a made-up world.

Time, the network, runners and clients are simulated, and one seed decides everything, so a
failure replays: `python -m tests.simulation SEED`. `python -m tests.simulation 0 20000`
runs a range.
"""
