"""`/api/infrastructure`."""

from typing import Any

from fastapi import APIRouter

from sova.api.parameters import Anyone

router = APIRouter(tags=["infrastructure"])


@router.get("/infrastructure")
async def show_infrastructure(context: Anyone) -> dict[str, Any]:
    """Shows slices and services: all to an admin, and to others their own slice and the services open to them."""
    return context.site.infrastructure.view(context.caller)
