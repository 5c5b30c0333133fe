"""Takes side by side, as a drawing or a video: a row for each task, before and then after."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from numbers import Real
from typing import Any, BinaryIO

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from metarl.core.tasks import Family, Task
from metarl.run.recording import Take, frame_stride
from metarl.sampling.guard import reported

Takes = Sequence[Sequence[Take]]
"""`[task][step]`"""

_GAP, _TITLE, _CAPTION, _LEAST_WIDTH = 8, 30, 40, 320
_PAUSE_MILLISECONDS = 1000
_PALETTE_FRAMES = 30


def drawing(family: Family, takes: Takes, title: str) -> Figure:
    """Return the family's drawing of each take."""
    panels, columns = _arranged(takes)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(max(3.5 * columns, 5), 0.9 + 3.6 * rows), layout="compressed")
    figure.suptitle(title, fontweight="bold", parse_math=False, wrap=True)
    for place, (number, take) in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, place)
        with reported("The family's draw"):
            family.draw(axes, take.task, take.episodes)
        mean = np.mean([episode.rewards.sum() for episode in take.episodes])
        score = _staged(f"mean return {mean:.2f}", take, takes)
        caption = f"{task_name(family, number, take.task)}\n{score}"
        axes.set_title(caption, fontsize="medium", loc="left", parse_math=False)
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    return figure


def write_video(family: Family, takes: Takes, title: str, file: BinaryIO) -> None:
    """Write each take's first episode as one GIF, in real time. One that has ended stands still."""
    stride = frame_stride(family)
    end = max(max(take.frames) for row in takes for take in row)
    times = range(0, end + stride, stride)
    # With one palette and no dithering, a still background costs a GIF nothing.
    sampled = times[:: -(-len(times) // _PALETTE_FRAMES)]
    samples = [np.asarray(_still(family, takes, title, t))[::2, ::2] for t in sampled]
    palette = Image.fromarray(np.vstack(samples)).quantize(256, Image.Quantize.MAXCOVERAGE)
    frames: Iterator[Image.Image] = (
        _still(family, takes, title, t).quantize(palette=palette, dither=Image.Dither.NONE)
        for t in times
    )
    # A GIF counts in hundredths of a second. Rounding the clock keeps the error from adding up.
    clock = 10 * np.round(100 * np.array(times) / family.frame_rate).astype(int)
    durations = [*np.diff(clock).tolist(), _PAUSE_MILLISECONDS]
    next(frames).save(
        file, "GIF", save_all=True, append_images=frames, duration=durations, loop=0, optimize=False
    )


def _still(family: Family, takes: Takes, title: str, time: int) -> Image.Image:
    panels, columns = _arranged(takes)
    height, width, _ = panels[0][1].frames[0].shape
    across, down = max(width, _LEAST_WIDTH) + _GAP, _CAPTION + height + _GAP
    size = _GAP + columns * across, _TITLE + -(-len(panels) // columns) * down
    image = Image.new("RGB", size, "white")
    image.paste(_line(title, size[0] - 2 * _GAP, bold=True), (_GAP, _GAP))
    for place, (number, take) in enumerate(panels):
        left, top = _GAP + place % columns * across, _TITLE + place // columns * down
        shown = min(time, max(take.frames))
        so_far = take.episodes[0].rewards[:shown].sum()
        score = _staged(f"step {shown}, return {so_far:.1f}", take, takes)
        image.paste(_line(task_name(family, number, take.task), across - _GAP), (left, top + 2))
        image.paste(_line(score, across - _GAP), (left, top + 20))
        image.paste(Image.fromarray(take.frames[shown]), (left, top + _CAPTION))
    return image


def _line(text: str, width: int, bold: bool = False) -> Image.Image:
    image = Image.new("RGB", (width, 18), "white")
    ImageDraw.Draw(image).text((0, 0), text, "black", _font(bold))
    return image


@cache
def _font(bold: bool) -> ImageFont.FreeTypeFont:
    """Return the font that comes with Matplotlib, so that videos match the figures."""
    face = font_manager.FontProperties(family="DejaVu Sans", weight="bold" if bold else "normal")
    return ImageFont.truetype(str(font_manager.findfont(face)), 13)


def _arranged(takes: Takes) -> tuple[list[tuple[int, Take]], int]:
    """Return the takes with their tasks' numbers, and the columns. Lone takes share rows."""
    panels = [(number, take) for number, row in enumerate(takes, start=1) for take in row]
    return panels, 2 if len(takes[0]) == 2 or len(panels) == 4 else min(len(panels), 3)


def _staged(text: str, take: Take, takes: Takes) -> str:
    if take.step:
        return f"After: {text}"
    return f"Before: {text}" if len(takes[0]) > 1 else text.capitalize()


def task_name(family: Family, number: int, task: Task) -> str:
    """Return a task's number, and its value if that is short."""
    if not family.has_tasks:
        return f"Episode {number}"
    value = _spelled(task)
    return f"Task {number} = {value}" if value and len(value) <= 32 else f"Task {number}"


def _spelled(value: Any) -> str | None:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, str):
        return value
    if isinstance(value, Real):
        return f"{float(value):.3g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {text}" for key in value if (text := _spelled(value[key])))
    short = isinstance(value, list | tuple) and len(value) <= 3
    if short and all(isinstance(item, Real) for item in value):
        return f"({', '.join(f'{item:.2f}' for item in value)})"
    return None
