"""From a video in any form to upright RGB frames."""
