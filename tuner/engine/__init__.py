"""Acts on what SQL asks for, through Ray Tune and a pool of warm workers. Only this package imports Ray."""
