import mimetypes

print([mimetypes.guess_type(name)[0].upper() for name in ("b.webp", "a.flac", "c.mkv")])
