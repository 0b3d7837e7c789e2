"""From a shot's tracks to its keyframes' poses and its points."""
