"""What the tests and the benchmarks share."""

pytest_plugins = ["tests.emulator.fixtures"]
