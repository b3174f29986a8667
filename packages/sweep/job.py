"""A parameter sweep: how far a ball flies through air, for each row of a table.

    jobowner run sweep --input sweep/throws.csv --output distances.csv

With no split, each row is a task. The saved table has its columns, then those that map returns.
"""

import math

GRAVITY = 9.81
STEP_S = 1e-4


def map(row):
    # The cells of a CSV file arrive as text.
    speed, drag = float(row["speed"]), float(row["drag"])
    angle = math.radians(float(row["angle"]))
    x = y = seconds = 0.0
    vx, vy = speed * math.cos(angle), speed * math.sin(angle)
    while y >= 0:
        slowing = drag * math.hypot(vx, vy)
        vx -= slowing * vx * STEP_S
        vy -= (GRAVITY + slowing * vy) * STEP_S
        x, y, seconds = x + vx * STEP_S, y + vy * STEP_S, seconds + STEP_S
    return {"distance": round(x, 2), "seconds": round(seconds, 2)}
