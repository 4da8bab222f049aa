"""A first run of a user's code, so that its faults show before any training."""

from pathlib import Path

from hbounds.experiment.planning.trial import note_reads, own_losses, own_networks
from hbounds.experiment.store.migration import retire_partial_networks
from hbounds.experiment.store.plan import Plan
from hbounds.experiment.store.prepared import stored_descriptions
from hbounds.hypotheses.network_trial import try_network
from hbounds.theory.minimal_risk import tried
from hbounds.usercode.watching import files_read


def try_user_code(plan: Plan) -> None:
    described = stored_descriptions(plan)
    for spec in own_losses(plan.config):
        with files_read(Path(spec.code.path).parent) as files:
            for classes in {len(data.classes) for data in described.values()} or {3}:
                tried(spec, classes)
        note_reads(plan.store, spec, files)
    for named in own_networks(plan.config):
        with files_read(Path(named.set.factory.path).parent) as files:
            whole = {
                data_id: try_network(named.set, data.features, len(data.classes), data.image)
                for data_id, data in described.items()
            }
        given = {Path(named.set.weights[0])} if named.set.weights else set()
        note_reads(plan.store, named.set, files - given)
        for data_id in (data_id for data_id in whole if not whole[data_id]):
            retire_partial_networks(plan, named.label, data_id)
