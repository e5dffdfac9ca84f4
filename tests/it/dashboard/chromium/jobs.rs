use crate::dashboard::browser::{Browser, ENTER};
use crate::dashboard::failed;
use crate::harness::*;

#[tokio::test]
async fn a_newcomer_enqueues_a_job_and_follows_it_to_its_result() {
    let server = Server::start().await;
    let browser = Browser::at(&server, "/").await;
    browser.sees("main", "workmesh work greetings").await;
    browser.press("main", "Enqueue a job").await;
    browser.fill("[name=queue]", "mail").await;
    browser.fill("[name=payload]", "{not json").await;
    browser.press("#enqueue", "Enqueue").await;
    browser.sees("#enqueue .refusal", "Payload").await;
    browser.fill("[name=payload]", r#"{"id": 9007199254740993, "x": 1.10}"#).await;
    browser.press("#enqueue", "Enqueue").await;

    browser.sees(".notice", "no workers have asked").await;
    browser.sees("#payload", r#""id": 9007199254740993, "x": 1.10"#).await;
    let claim =
        async || server.claim("mail", json!({"wait": 60, "worker": "postman", "lease_for": 600})).await.remove(0);
    server.settle(&claim().await, "fail", json!({"error": "mailbox full", "retry_in": "1h"})).await.ok();
    browser.sees("#error", "mailbox full").await;
    browser.press(".heading", "Retry").await;
    browser.confirm("Retry job 1?", "Retried job 1").await;

    let second = claim().await;
    server.settle(&second, "heartbeat", json!({"progress": {"done": 1, "total": 4}})).await.ok();
    browser.sees("#progress", "25%").await;
    server.complete(&second, json!({"sent": true})).await;
    browser.sees("#result", r#""sent": true"#).await;
    browser.sees("#timeline", "attempt 2, by postman").await;
    browser.check_page().await;

    browser.press(".heading", "Delete").await;
    browser.confirm("cannot be undone", "Deleted job 1").await;
    server.get("/v1/jobs/1").await.expect(404);
}

#[tokio::test]
async fn failures_are_grouped_and_a_bulk_action_reaches_just_what_it_counted() {
    let server = Server::start().await;
    for order in [100_001, 100_002, 100_003] {
        failed(&server, "orders", &format!("order {order}: timeout")).await;
    }
    let other = failed(&server, "orders", "order 100004: timeout, and then\r\nworse").await;
    let browser = Browser::at(&server, "/failures").await;
    browser.sees(".failures li", "3 order 100003: timeout").await;
    browser.check_page().await;

    browser.press(".failures li", "Delete all").await;
    browser.press("#confirm[open]", "Go back").await;
    browser.press(".failures li", "Retry all").await;
    browser.confirm("Retry 3 failed jobs in orders?", "Retried 3 jobs").await;
    assert_eq!(server.counts("orders").await, json!({"ready": 3, "failed": 1}));
    browser.click(".failures .count").await;
    browser.sees("tbody", &format!("#{other} failed")).await;
    browser.press(".heading", "Delete all").await;
    browser.confirm("Delete 1 failed job in orders?", "Deleted 1 job").await;

    browser.open("/jobs?state=ready").await;
    browser.click("#job-1 input").await;
    browser.press(".ticked", "Cancel").await;
    browser.confirm("Cancel 1 job?", "Cancelled 1 job").await;
    browser.press(".heading", "Cancel all").await;
    browser.confirm("Cancel 2 ready jobs?", "Cancelled 2 jobs").await;
    browser.open("/jobs?state=cancelled").await;
    browser.click("#tick-all").await;
    browser.press(".ticked", "Delete").await;
    browser.confirm("Delete 3 jobs?", "Deleted 3 jobs").await;
    assert_eq!(server.counts("orders").await, json!({}));
}

#[tokio::test]
async fn jobs_are_found_by_keyboard_and_a_workflow_is_drawn() {
    let server = Server::start().await;
    let graph = [
        json!({"payload": "the needle", "name": "a"}),
        json!({"payload": "left", "name": "b", "after": ["a"]}),
        json!({"payload": "right", "name": "c", "after": ["a"]}),
        json!({"payload": "join", "after": ["b", "c"]}),
    ];
    let ids = server.enqueue_all("steps", graph).await;
    server.give_up(&server.claim_one("steps").await, "no").await;
    server.fill("hay", 10_000).await;

    let browser = Browser::at(&server, "/jobs").await;
    let first_page = browser.text("tbody tr").await;
    browser.press("footer", "Next page →").await;
    browser.until("location.search.includes('cursor')").await;
    assert_ne!(browser.text("tbody tr").await, first_page);
    browser.check_page().await;

    browser.keys(&format!("/needle{ENTER}")).await;
    browser.sees("tbody", "the needle").await;
    assert_eq!(browser.count("tbody tr").await, 1);
    browser.click("tbody .id").await;
    browser.sees("#workflow", "THIS JOB").await;
    assert_eq!((browser.count("#workflow .node").await, browser.count("#workflow .edge").await), (4, 4));
    browser.click(&format!("#workflow a[href='/jobs/{}'] .title", ids[1])).await;
    browser.sees(".notice", &format!("parent job {}, which failed", ids[0])).await;
    browser.check_page().await;
}
