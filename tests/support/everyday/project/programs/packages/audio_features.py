import io

import numpy
import soundfile

clip = io.BytesIO()
soundfile.write(clip, numpy.sin(numpy.arange(800) / 4), 8000, format="FLAC")
clip.seek(0)
print(numpy.abs(numpy.fft.rfft(soundfile.read(clip)[0])).argmax())
