import hashlib
import logging

# It tells of its font cache only if building that takes five seconds.
logging.getLogger("matplotlib.font_manager").addFilter(lambda said: "take a moment" not in said.getMessage())

from matplotlib import font_manager, pyplot  # noqa: E402

file = min(name for name in font_manager.findSystemFonts() if name.endswith("DejaVuSerif.ttf"))
figure, axes = pyplot.subplots(figsize=(2, 2))
axes.plot([3, 1, 2])
axes.set_title("loss", fontproperties=font_manager.FontProperties(fname=file))
figure.canvas.draw()
print(file, hashlib.sha256(figure.canvas.buffer_rgba()).hexdigest())
