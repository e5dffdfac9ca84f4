use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    /// New at each start.
    pub id: i64,
    /// Its host and port.
    pub name: String,
    pub version: String,
    /// It has been heard from in the last 10 seconds. One that was killed stays listed for an hour.
    pub alive: bool,
    /// Whether it hears notifications. If not, it polls.
    pub listening: bool,
    pub started_at: Timestamp,
    pub seen_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Nodes {
    /// The id of the node that answers.
    pub this: i64,
    pub nodes: Vec<Node>,
}
