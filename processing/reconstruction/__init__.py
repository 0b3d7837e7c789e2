"""Camera poses, points and the lens, measured from a video's pixels."""
