use super::Endpoint;
use crate::harness::*;

#[tokio::test]
async fn the_sdk_and_its_example_work() {
    let endpoint = Endpoint::start().await;
    endpoint.run("node", &["tests/sqs/sdk.cjs"]).await;
    assert_eq!(endpoint.server.counts("js.fifo").await, json!({"completed": 2}));
    assert_eq!(endpoint.run("node", &["examples/sqs.cjs"]).await, "Hello, world\n");
}
