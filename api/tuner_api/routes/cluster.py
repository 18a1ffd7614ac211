"""Routes for the cluster's capacity and the health check."""

from fastapi import APIRouter

from tuner.db.reading import queries
from tuner.errors import ServiceError
from tuner_api import views
from tuner_api.context import Service

router = APIRouter()
health = APIRouter()


@router.get("/cluster")
def get_cluster(service: Service) -> views.Cluster:
    with service.database.reading() as session:
        return views.Cluster.of(session)


@health.get("/healthz")
def get_health(service: Service) -> dict[str, str]:
    with service.database.reading() as session:
        engine = queries.engine(session)
    if engine is None or not engine.ready:
        raise ServiceError("the engine is starting" if engine else "the engine is not running")
    return {"status": "ok"}
