"""What a trained model is: pure functions from a window of frames to a graph and a forecast."""
