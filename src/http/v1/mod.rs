//! The JSON API.

mod actors;
mod jobs;
mod leases;
mod nodes;
mod queues;
mod schedules;
mod tokens;

use super::Route;

pub(super) fn routes() -> Vec<Route> {
    [
        queues::routes(),
        leases::routes(),
        jobs::routes(),
        schedules::routes(),
        actors::routes(),
        nodes::routes(),
        tokens::routes(),
    ]
    .concat()
}
