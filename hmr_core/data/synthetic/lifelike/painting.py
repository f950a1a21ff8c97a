"""Paints a person's clothes, face and hair. Places are those of `atlas`."""

import dataclasses

import cv2
import numpy as np

from hmr_core.data.synthetic.lifelike import fabrics
from hmr_core.data.synthetic.lifelike.atlas import (
    BACK,
    BAG,
    FRONT,
    HAIR,
    HAT,
    HEAD,
    HOOD,
    SHAPE,
    SHOE,
    SKIRT,
    Brush,
    part,
    plain,
)
from hmr_core.data.synthetic.lifelike.fabrics import Colour, cloth, dye
from hmr_core.data.synthetic.lifelike.shapes import Texture


@dataclasses.dataclass(frozen=True)
class Look:
    """What shapes a person besides their texture.

    Attributes:
        scalp: Where hair grows in the head's panel, from 0 to 255.
        hem: The height at which a skirt or coat ends, if there is one.
    """

    texture: Texture
    scalp: np.ndarray
    long_hair: bool
    hem: float | None
    shoes: bool
    hood: bool
    backpack: bool


def paint_person(rng: np.random.Generator, feminine: bool) -> Look:
    skin = fabrics.skin_colour(rng).clip(0, 255)
    texture = plain(skin, SHAPE)
    for panel in (HAT, BAG, SHOE):
        part(texture, panel)[:] = cloth(rng, dye(rng, trousers=panel == SHOE), 60, 0.3, panel[2])
    part(texture, SHOE)[-26:, :, :3] = rng.choice([25, 60, 225])
    front, back = Brush(texture, FRONT), Brush(texture, BACK)
    hem, shoes = _clothes(rng, front, back, part(texture, SKIRT), skin, feminine)
    hood = part(texture, HOOD)[..., 3].mean() > 150 and rng.random() < 0.4
    if backpack := rng.random() < 0.1:
        front.line([(0.11, 0.52), (0.115, 0.38), (0.16, 0.24)], part(texture, BAG)[0, 0, :3].astype(float), 0.035, 160)
    elif rng.random() < 0.08:
        for brush, side in ((front, 1), (back, -1)):
            brush.line([(0.11 * side, 0.52), (-0.17 * side, 0)], np.full(3, 30.0), 0.025, 160, both=False)

    colour, long_hair = fabrics.hair_colour(rng, skin), rng.random() < (0.8 if feminine else 0.06)
    hair = fabrics.dyed(fabrics.strands(int(rng.integers(8)))[:130, :224], [0.35 * colour, colour, 1.45 * colour + 14])
    part(texture, HAIR)[:] = hair[:, : HAIR[2]]
    head = Brush(texture, HEAD)
    _face(rng, head, skin, colour, feminine)
    scalp = _hair(rng, head, hair, long_hair)
    return Look(texture, scalp, long_hair, hem, shoes, hood, backpack)


def _clothes(
    rng: np.random.Generator, front: Brush, back: Brush, skirt: Texture, skin: Colour, feminine: bool
) -> tuple[float | None, bool]:
    """Paints everything below the chin. Returns the hem of a skirt or coat, and whether shoes are worn."""
    kind, waist = rng.random(), rng.uniform(0.0, 0.09)
    bare, jacket, skirted = kind < 0.05, kind > 0.62, feminine and rng.random() < 0.3
    colour, looseness = dye(rng), rng.uniform(40, 130) if feminine else rng.uniform(80, 200)
    top = cloth(rng, colour, looseness, 0.33)
    lower = colour if rng.random() < 0.15 else dye(rng, trousers=True)
    trousers = cloth(rng, lower, rng.uniform(20, 120) if feminine else rng.uniform(90, 230), 0.1)
    shorts = bare or skirted or rng.random() < (0.08 if jacket else 0.38)
    cuff = (
        rng.uniform(-0.3 if feminine else -0.52, -0.17 if feminine else -0.28) if shorts else rng.uniform(-0.92, -0.8)
    )
    if (shoes := not bare and rng.random() < 0.93) and rng.random() < 0.6:
        sock = max(rng.normal(-0.78, 0.04), rng.uniform(-2, -0.5))
        front.fill([(0.3, sock), (0.3, -1)], plain(dye(rng), front.image.shape))
    front.fill([(0.3, waist), (0.3, cuff)], trousers)
    front.line([(0.17, waist - 0.05), (0.12, waist - 0.06), (0.09, waist - 0.01)], 0.6 * lower, 0.005, 90)
    if rng.random() < 0.6:
        front.line([(0, waist - 0.015), (0.3, waist - 0.015)], rng.uniform(0.3, 1) * np.array([70, 50, 40]), 0.03, 70)

    bottom = waist if rng.random() < 0.35 else rng.uniform(-0.12, -0.02)
    sleeve = float(rng.choice([0.14, rng.uniform(0.24, 0.42), 0.5, 0.66], p=[0.13, 0.5, 0.1, 0.27]))
    if not bare:
        _top(front, top, colour, sleeve, bottom)
    elif feminine:
        _top(front, top, colour, 0.11, float(rng.choice([0.25, 0])))
    coat, coat_colour = top, colour
    if jacket:
        coat_colour, looseness = dye(rng, trousers=rng.random() < 0.4), rng.uniform(130, 255)
        coat, bottom = cloth(rng, coat_colour, looseness, 0.2), rng.uniform(-0.14, -0.02)
        _top(front, coat, coat_colour, 0.665, bottom)
    if sleeve > 0.2 and not bare and rng.random() < 0.12:
        front.line([(0.08, 0.51), (0.2, 0.485), (0.66 if jacket else sleeve, 0.465)], dye(rng), 0.025, looseness)
    back.image[:] = front.image
    for brush, chance in ((front, 0.35), (back, 0.15)):
        if not bare and rng.random() < chance:
            brush.logo(rng, looseness)
    if jacket:
        _opening(rng, front, top, coat_colour, bottom, looseness)
    if not bare:
        _neckline(rng, front, back, skin, colour, feminine and not jacket)
    long_coat = jacket and rng.random() < 0.25
    skirt[:] = (coat if long_coat or rng.random() < 0.5 else trousers)[: skirt.shape[0], : skirt.shape[1]]
    return rng.uniform(-0.5, -0.18) if long_coat else rng.uniform(-0.8, -0.28) if skirted else None, shoes


def _top(brush: Brush, material: Texture, colour: Colour, sleeve: float, bottom: float) -> None:
    arms = (
        [(sleeve, 0.56), (sleeve, 0.33), (0.26, 0.33)] if sleeve > 0.2 else [(sleeve, 0.56), (sleeve, 0.38), (0.2, 0.3)]
    )
    brush.fill([(0.0, 0.535), (0.08, 0.535), *arms, (0.26, bottom), (0, bottom - 0.012)], material)
    brush.line([(0.26, bottom), (0, bottom - 0.012)], 0.55 * colour, 0.005, material[0, 0, 3].item())


def _opening(rng: np.random.Generator, front: Brush, top: Texture, coat: Colour, bottom: float, loose: float) -> None:
    """Zips a jacket up, buttons it like a suit, or leaves it open."""
    kind = rng.random()
    if kind < 0.35:
        edge = [(0.0, 0.53), (0.0, bottom)]
    else:
        edge = [(0.065, 0.54), (0.055, 0.42), (0.0, 0.18) if kind < 0.65 else (rng.uniform(0.03, 0.09), bottom)]
        front.fill(edge, top)
        front.line([(0.09, 0.5), (0.11, 0.42), (0.085, 0.4), (edge[-1][0] + 0.01, 0.2)], 0.6 * coat, 0.005, loose)
        if kind < 0.55:
            front.line([(0, 0.47), (0, 0.2)], dye(rng), 0.03, 100)
    front.line(edge, 0.45 * coat, 0.008, loose)
    front.line([(0.07, 0.06), (0.13, 0.04)], 0.55 * coat, 0.008, loose)


def _neckline(rng: np.random.Generator, front: Brush, back: Brush, skin: Colour, top: Colour, low: bool) -> None:
    kind, width, depth = (
        rng.random(),
        rng.uniform(0.055, 0.1 if low else 0.068),
        rng.uniform(0.06, 0.16 if low else 0.08),
    )
    if kind < 0.4:
        front.line([(0, 0.48), (0, rng.choice([0.33, 0.05]))], 0.7 * top, 0.008, 90)
        front.line([(0.07, 0.52), (0.07, 0.45), (0.015, 0.475)], 0.6 * top, 0.005, 140)
        front.fill([(0.06, 0.56), (0.05, 0.51), (0, 0.53 - depth)], plain(skin, front.image.shape))
    elif kind < 0.9:
        for brush, drop in ((front, depth), (back, 0.5 * depth)):
            brush.oval(0, 0.55, (width + 0.008, drop + 0.008), top * rng.uniform(0.5, 1))
            brush.oval(0, 0.55, (width, drop), skin)


def _face(rng: np.random.Generator, head: Brush, skin: Colour, hair: Colour, feminine: bool) -> None:
    dark = np.full(3, 18.0)
    head.wash([(0.075, 0.635), (0.06, 0.6), (0.0, 0.61)], skin * (0.98, 0.8, 0.8), rng.uniform(0.1, 0.7), 13)
    head.wash(
        [(0.012, 0.64), (0.05, 0.636), (0.052, 0.666), (0.012, 0.664)],
        skin * (0.62, 0.54, 0.54),
        rng.uniform(0.35, 0.9),
        7,
    )
    if not feminine and rng.random() < 0.4:
        chin = [(0, 0.599), (0.028, 0.596), (0.036, 0.57), (0.03, 0.51)]
        jaw = [(0, 0.6), (0.03, 0.598), (0.06, 0.6), (0.09, 0.64), (0.095, 0.58), (0.06, 0.51)]
        head.wash(chin if rng.random() < 0.3 else jaw, hair, rng.uniform(0.25, 0.95), 5)
    brow = rng.normal(0.668, 0.002)
    head.line(
        [(0.014, brow - 0.001), (0.036, brow + 0.003), (0.053, brow - 0.002)],
        0.5 * hair + 0.25 * skin,
        rng.uniform(0.001, 0.005),
    )
    opening, gaze = rng.uniform(0.002, 0.0045), rng.normal(0, 0.002)
    head.oval(0.033, 0.65, (0.011, opening), 0.45 * skin + 50)
    for x in (gaze - 0.033, gaze + 0.033):
        head.oval(x, 0.6505, (0.0065, opening + 0.001), dark * (2, 1.6, 1.4), both=False)
    head.line([(0.022, 0.65), (0.032, 0.652 + opening), (0.046, 0.65)], dark + 0.1 * skin, 0.003)
    head.oval(0.01, 0.606, (0.004, 0.0015), 0.4 * skin)
    smile = rng.uniform(0, 0.006)
    head.oval(
        0, 0.581, (0.023 + smile, 0.008), skin * (0.85, 0.62, 0.65) * (1, *[rng.uniform(0.7, 1) if feminine else 1] * 2)
    )
    head.line([(0, 0.58), (0.015, 0.581), (0.027 + smile, 0.581 + smile)], skin * (0.4, 0.25, 0.25), 0.002)
    if smile > 0.004:
        head.oval(0, 0.581, (0.017, 0.003), np.array([225.0, 218, 205]))
    if (glasses := rng.random()) < 0.22:
        head.oval(0.035, 0.648, (0.025, 0.016), dark, rim=-1 if glasses < 0.1 else 1)
        for piece in ([(0, 0.655), (0.01, 0.655)], [(0.06, 0.655), (0.11, 0.655)]):
            head.line(piece, dark, 0.004)


def _hair(rng: np.random.Generator, head: Brush, hair: Texture, long: bool) -> np.ndarray:
    """Paints the hair, and returns where it is."""
    brow = rng.uniform(0.69, 0.735)
    fringe = [(x, brow - 5 * x * x + rng.normal(0, 0.003)) for x in (0, 0.015, 0.03, 0.045, 0.06)]
    short = [(0.078, 0.67), (0.09, 0.63), (0.098, 0.662), (0.125, 0.662), (0.145, 0.61), (0.23, 0.58)]
    covering = [(0.072, 0.66), (0.085, 0.6), (0.12, 0.56), (0.23, 0.54)]
    outline = [*fringe, *(covering if long and rng.random() < 0.7 else short), (0.23, 0.8), (0, 0.8)]
    if not long and rng.random() < 0.08:  # bald on top
        outline = [*short, (0.23, 0.69), (0.08, 0.7)]
        scalp = head.mask(outline) & ~head.mask([(0.078, 0.8), (0.078, 0.5)])
    else:
        scalp = head.mask(outline)
    share = cv2.blur(scalp, (3, 3)) * np.float32(1 / 255)
    head.image[:] = cv2.blendLinear(hair, head.image, share, 1 - share)
    return cv2.blur(scalp, (11, 11))
