from PIL import ImageFont

font = ImageFont.truetype("DejaVuSans.ttf", 20)
print(font.getname(), font.getbbox("a cat on a mat"))
