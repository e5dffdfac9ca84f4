//! The JSON API.

mod actors;
mod jobs;
mod leases;
mod queues;

use super::Route;

pub(super) fn routes() -> Vec<Route> {
    [queues::routes(), leases::routes(), jobs::routes(), actors::routes()].concat()
}
