"""From pictures to tracks."""
