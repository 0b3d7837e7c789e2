"""The kinds of file that count as pictures and as videos."""

HEIF_SUFFIXES = (".heic", ".heif")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jp2", ".png", ".bmp", ".webp", ".avif", ".tif", ".tiff", ".tga", ".ppm", ".pgm"),
    *HEIF_SUFFIXES,
)
VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".mkv", ".webm", ".avi", ".m4v", ".ts", ".mts", ".m2ts", ".gif", ".mpg", ".mpeg", ".vob"),
    *(".wmv", ".flv", ".3gp", ".ogv"),
)
