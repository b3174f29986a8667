"""Shops to try the package on. Any name is a shop; `slow`, `broken` and `hung` live up to theirs.

python demo_shops.py [--port 7480]
"""

import argparse
import asyncio
import html
import socket
import zlib

from aiohttp import web

PAGE = """<!doctype html>
<title>{shop}</title>
<nav>Free delivery from <span class="price">€5.00</span></nav>
<div class="product"><h2>{product} de luxe</h2><span class="price">€{dear:.2f}</span></div>
<div class="product"><h2>{product}</h2><span class="price">€{price:.2f}</span></div>
"""


async def search(request):
    shop, product = request.match_info["shop"], request.query.get("q", "")
    if shop == "broken":
        raise web.HTTPInternalServerError
    await asyncio.sleep({"slow": 0.12, "hung": 3600}.get(shop, 0.02))
    price = 10 + zlib.crc32(f"{shop} {product}".encode()) % 4000 / 100
    names = {"shop": html.escape(shop), "product": html.escape(product)}
    page = PAGE.format(**names, price=price, dear=price * 2)
    return web.Response(text=page, content_type="text/html")


def main():
    parser = argparse.ArgumentParser(description="Serves demo shops on this PC.")
    parser.add_argument("--port", type=int, default=7480, help="0 takes any free port")
    listener = socket.create_server(("127.0.0.1", parser.parse_args().port))
    print(f"Shops are open at http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    app = web.Application()
    app.router.add_get("/{shop}/search", search)
    web.run_app(
        app, sock=listener, backlog=1024, handler_cancellation=True, shutdown_timeout=1, print=None
    )


if __name__ == "__main__":
    main()
