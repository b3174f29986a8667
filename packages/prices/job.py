"""Asks every shop for a product's price at once, and answers with what has come back in time.

    python prices/demo_shops.py        # eight shops on this PC; leave it running
    jobowner run prices product=kettle

The shops stand in shops.json and not in the input, so that a caller cannot make the nodes fetch
an address of the caller's choosing.
"""

import json
from decimal import Decimal
from pathlib import Path

import aiohttp
from selectolax.lexbor import LexborHTMLParser

SHOPS = json.loads(Path(__file__).with_name("shops.json").read_text(encoding="utf-8"))


async def init(ctx):
    # One session keeps connections open. The node already bounds how many tasks run.
    connector = aiohttp.TCPConnector(limit=0)
    ctx.state.http = aiohttp.ClientSession(connector=connector, raise_for_status=True)


async def free(ctx):
    await ctx.state.http.close()


def split(input):
    product = input.get("product") if isinstance(input, dict) else None
    if not isinstance(product, str) or not product.strip():
        raise ValueError('The input must be like {"product": "kettle"}.')
    return [{"shop": shop, "product": product} for shop in SHOPS]


async def map(task, ctx):
    """Async, so that the request to a hung shop is dropped the moment its call ends."""
    async with ctx.state.http.get(SHOPS[task["shop"]], params={"q": task["product"]}) as response:
        page = LexborHTMLParser(await response.text())
    prices = [Decimal(tag.text().strip(" \n€")) for tag in page.css(".product .price")]
    return {"shop": task["shop"], "price": min(prices)} if prices else None


def reduce(outputs, ctx):
    return {
        "offers": sorted(filter(None, outputs), key=lambda offer: offer["price"]),
        "failed": sorted(failure["task"]["shop"] for failure in ctx.failures),
    }
