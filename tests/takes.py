"""Tiny footage whose every frame shows its own number as a shade of grey."""

import cv2
import numpy as np
import PIL.Image

STEP, DARKENING = 8, 2  # encoding takes a few levels off


def picture(number, size):
    image = np.full((size[1], size[0], 3), STEP * number, np.uint8)
    image[:16, :16] = 255, 0, 0
    return image


def number_in(image):
    return round((image[image.shape[0] // 2, image.shape[1] // 2].mean() + DARKENING) / STEP)


def write_frames(folder, numbers, size=(64, 48), pattern="{:03d}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        PIL.Image.fromarray(picture(number, size)).save(folder / pattern.format(number))


def write_video(path, numbers, rate=30, size=(64, 48)):
    path.parent.mkdir(parents=True, exist_ok=True)
    codec = "MJPG" if path.suffix.lower() == ".avi" else "mp4v"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), rate, size)
    for number in numbers:
        writer.write(picture(number, size)[..., ::-1].copy())
    writer.release()
    return path


def blank_out(path, start, end):
    """Zeroes the bytes between two shares of a file's length, as a bad sector or a broken download does."""
    data = np.fromfile(path, np.uint8)
    data[round(start * len(data)) : round(end * len(data))] = 0
    data.tofile(path)
