"""From a video to answers and poses. Commands, the page and evaluation all go through this layer."""
