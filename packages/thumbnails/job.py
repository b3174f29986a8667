"""Makes a thumbnail of each image in a folder and its subfolders.

jobowner run thumbnails --input photos --output small
"""

from PIL import Image, ImageOps

SIZE = (256, 256)


def map(photo, ctx):
    if photo.suffix.lower() not in Image.registered_extensions():
        print(f"{photo.name} is not an image")
        return None
    with Image.open(photo) as image:
        image.thumbnail(SIZE)
        small = ctx.work_dir / photo.name
        ImageOps.exif_transpose(image).save(small)
    return small
