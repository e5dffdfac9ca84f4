//! The JSON API.

mod actors;
mod campaigns;
mod jobs;
mod leases;
mod nodes;
mod pipelines;
mod queues;
pub(super) mod runs;
mod schedules;
mod tokens;

use super::Route;

pub(super) fn routes() -> Vec<Route> {
    [
        queues::routes(),
        leases::routes(),
        jobs::routes(),
        schedules::routes(),
        runs::routes(),
        actors::routes(),
        nodes::routes(),
        pipelines::routes(),
        campaigns::routes(),
        tokens::routes(),
    ]
    .concat()
}
