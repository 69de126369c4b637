"""Which optional libraries work. One that was built for another NumPy is found, but fails."""

from types import ModuleType


def scipy_images() -> ModuleType | None:
    try:
        from scipy import ndimage
    except Exception:  # a mismatched binary fails in any way
        return None
    return ndimage


def opencv() -> ModuleType | None:
    try:
        import cv2
    except Exception:
        return None
    return cv2
