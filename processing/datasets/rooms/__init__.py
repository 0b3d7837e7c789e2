"""Generated rooms: seeded walk-throughs with exact poses, depth and questions, made with no display or GL."""
