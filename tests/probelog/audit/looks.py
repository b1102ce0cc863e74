"""For audits that resume: a look, a static host that lists its requests, a folder's files."""

from contextlib import asynccontextmanager

from aiohttp import web

from probelog.audit import monitor
from probelog.audit.run import Options, open_auditor
from sandbox.serving import serve


async def look(place, state, key=None, **options):
    """By a new auditor, so all that it knows was on disk."""
    async with open_auditor(str(place), Options(key=key, state=state, **options)) as auditor:
        return await monitor.look(auditor)


@asynccontextmanager
async def static_host(folder, asked, absent=404):
    async def file(request):
        asked.append(request.path)
        path = folder / request.path[1:]
        return web.FileResponse(path) if path.exists() else web.Response(status=absent)

    app = web.Application()
    app.router.add_get("/{path:.*}", file)
    async with serve(app) as url:
        yield url


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
