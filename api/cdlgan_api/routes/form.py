"""For the page's form alone, which cannot run `defaults` itself as the command line does."""

from typing import Any

from fastapi import APIRouter

from cdlgan.specs import TrainSpec, validate
from cdlgan.specs.names import stored_name
from cdlgan_api import defaults
from cdlgan_api.dependencies import Document, StoreDependency
from cdlgan_api.routes.datasets import get_dataset
from cdlgan_store.scheduling import fleet

router = APIRouter(include_in_schema=False)


@router.post("/form")
def fit_form(given: Document, store: StoreDependency) -> dict[str, Any]:
    """The `spec` to submit, fitted to its dataset and the fleet, and what it is once `resolved`."""
    usual = validate(TrainSpec, given)
    assert isinstance(given, dict)
    with store.database.read() as session:
        fleet_has_gpu = any(offer.gpus for offer in fleet.offers(session))
    device = usual.resources.device
    has_gpu = device == "cuda" or (device == "auto" and fleet_has_gpu)
    spec = defaults.fitted(given, get_dataset(stored_name(usual.dataset), store), has_gpu=has_gpu)
    return {"spec": spec, "resolved": validate(TrainSpec, spec).model_dump(mode="json")}
