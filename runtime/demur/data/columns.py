"""What the columns of images and of labels are usually called, likeliest first."""

from collections.abc import Iterable

from demur.data.text import header_key

PATH_HEADERS = (
    *("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "imagefile"),
    *("img", "imgpath", "imgname", "fname", "imageid", "imgid", "idcode", "id", "name"),
)
IMAGE_HEADERS = ("image", "img", "images", "pixelvalues", "jpg", "png", "input", "x")
LABEL_HEADERS = (
    *("label", "class", "classname", "category", "labels", "labelname", "target", "classid"),
    *("labelid", "categoryid", "finelabel", "groundtruth", "cls", "y"),
)


def column_among(names: Iterable[str], usual: Iterable[str]) -> str | None:
    keys = {header_key(name): name for name in reversed(list(names))}
    return next((keys[key] for key in usual if key in keys), None)
