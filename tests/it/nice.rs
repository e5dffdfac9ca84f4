//! The nice application, as its public client uses it.

use std::collections::HashSet;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

const TOKEN: &str = "the-admin-token-of-this-test";

/// What the public client sends for a field of base 10, worked out the plain way.
fn honest(claim: &Value, username: &str, detailed: bool) -> Value {
    let range = claim["range_start"].as_u64().unwrap()..claim["range_end"].as_u64().unwrap();
    let uniques = |n: &u64| HashSet::<char>::from_iter(format!("{}{}", n.pow(2), n.pow(3)).chars()).len();
    let bin = |k| json!({"num_uniques": k, "count": range.clone().filter(|n| uniques(n) == k).count()});
    let nice = range.clone().filter(|n| uniques(n) == 10).map(|n| json!({"number": n, "num_uniques": 10}));
    json!({
        "claim_id": claim["claim_id"], "username": username, "client_version": "3.4.7", "telemetry": {"threads": 4},
        "unique_distribution": detailed.then(|| Vec::from_iter((1..=10).map(bin))), "nice_numbers": Vec::from_iter(nice),
    })
}

async fn settled(api: &Api) -> Value {
    let passes = api.get("/v1/campaigns/nice-10").await.ok()["passes"].take();
    json!([passes[0]["settled"], passes[1]["settled"]])
}

async fn credits(api: &Api) -> Value {
    let workers = api.get("/nice/leaderboard").await.ok()["workers"].take();
    workers.as_array().unwrap().iter().map(|row| json!([row["worker"], row["numbers"]])).collect()
}

#[tokio::test]
async fn the_client_claims_submits_and_validates() {
    let server = Server::with_config("[nice]\nbases = [10]").await;
    server.get("/claim/validate").await.problem(404, "not_found");
    let quick = server.get("/claim/niceonly").await.ok();
    let id = quick["claim_id"].as_u64().filter(|id| *id < 1 << 53).unwrap();
    assert_eq!(quick, json!({"claim_id": id, "base": 10, "range_start": 47, "range_end": 100, "range_size": 53}));
    server.get("/claim/niceonly").await.problem(503, "no_field_free");
    for name in ["<b>ada</b>", "<b>ada</b>", "thief"] {
        assert_eq!(server.post("/submit", honest(&quick, name, false)).await.ok(), "OK");
    }
    server.get("/claim/niceonly").await.problem(404, "not_found");

    let submission = honest(&server.get("/claim/detailed").await.ok(), "bob", true);
    server.post("/submit", submission.clone()).await.ok();
    let expected = json!({
        "base": 10, "field_id": 0, "range_start": 47, "range_end": 100, "range_size": 53,
        "unique_distribution": submission["unique_distribution"], "nice_numbers": [{"number": 69, "num_uniques": 10}],
    });
    assert_eq!(server.get("/claim/validate").await.ok(), expected);
    let export = server.get("/v1/campaigns/nice-10/results").await.text;
    assert!(export.contains(r#""unique_counts":[0,0,0,4,5,15,20,7,1,1]"#), "{export}");
    assert_eq!(credits(&server).await, json!([["<b>ada</b>", "53"], ["bob", "53"]]));
    let finds = server.get("/nice/finds").await.ok()["finds"].take();
    assert_eq!(json!([finds[0]["number"], finds[0]["username"], finds[1]]), json!([69, "<b>ada</b>", null]));
}

#[tokio::test]
async fn forged_submissions_are_refused_by_cause_and_change_nothing() {
    let server = Server::with_config("[nice]\nbases = [10]").await;
    let good = honest(&server.get("/claim/detailed").await.ok(), "ada", true);
    let listed = |number: u64, uniques: u32| json!({"number": number, "num_uniques": uniques});
    let bin = |uniques: u32, count: u64| json!({"num_uniques": uniques, "count": count});
    for (key, value, status, cause) in [
        ("claim_id", json!(good["claim_id"].as_u64().unwrap() ^ 1), 400, "there is no claim"),
        ("claim_id", json!(0), 400, "there is no claim"),
        ("claim_id", json!(u64::MAX), 400, "there is no claim"),
        ("username", json!("a\0b"), 400, "username"),
        ("client_version", json!("x".repeat(1 << 20)), 413, "at most"),
        ("unique_distribution", json!(null), 422, "needs its unique_distribution"),
        ("unique_distribution", json!([bin(5, 53), bin(10, 1)]), 422, "do not add up"),
        ("unique_distribution", json!([bin(5, 51), bin(10, 2)]), 422, "counts 2 with 10 unique digits, and 1"),
        ("unique_distribution", json!([bin(5, 50), bin(5, 2), bin(10, 1)]), 422, "num_uniques 5 twice"),
        ("unique_distribution", json!([bin(11, 52), bin(10, 1)]), 422, "no number has 11"),
        ("nice_numbers", json!([]), 422, "counts 1 with 10 unique digits, and 0"),
        ("nice_numbers", json!([listed(70, 10)]), 422, "70 has 4 unique digits, not 10"),
        ("nice_numbers", json!([listed(69, 10), listed(70, 4)]), 422, "to be listed needs 10"),
        ("nice_numbers", json!([listed(69, 10), listed(69, 10)]), 422, "listed twice"),
        ("nice_numbers", json!([listed(100, 10)]), 422, "outside the field"),
    ] {
        let mut forged = good.clone();
        forged[key] = value;
        let reply = server.post("/submit", forged).await;
        assert!(reply.status == status && reply.text.contains(cause), "{cause}: {}", reply.text);
    }
    let mut quick = honest(&server.get("/claim/niceonly").await.ok(), "ada", false);
    quick["nice_numbers"] = json!([listed(70, 10)]);
    server.post("/submit", quick).await.problem(422, "wrong_result");
    assert_eq!((settled(&server).await, credits(&server).await), (json!([0, 0]), json!([])));

    server.post("/submit", good).await.ok();
    assert_eq!(settled(&server).await, json!([1, 1]));
}

#[tokio::test]
async fn claims_that_the_server_has_read_ahead_are_checked_and_counted_as_any_other() {
    let server = Server::with_config("[nice]\nbases = [10]\nfield_size = 10").await;
    let mut claims = Vec::new();
    for _ in 0..6 {
        claims.push(server.get("/claim/niceonly").await.ok());
    }
    server.post("/submit", honest(&claims[0], "ada", false)).await.ok();

    let mut misplaced = honest(&claims[1], "ada", false);
    misplaced["nice_numbers"] = json!([{"number": 69, "num_uniques": 10}]);
    assert!(server.post("/submit", misplaced).await.problem(422, "wrong_result").contains("from 57 to 67"));
    let twice = claims.iter().chain(&claims).map(|claim| server.post("/submit", honest(claim, "ada", false)));
    for reply in futures_util::future::join_all(twice).await {
        reply.ok();
    }
    assert_eq!((settled(&server).await, credits(&server).await), (json!([6, 0]), json!([["ada", "53"]])));
}

#[tokio::test]
async fn buffers_fill_at_start_up_and_never_overshoot() {
    let server = Server::with_config(include_str!("../../config/nice.toml")).await;
    let sizes = async || {
        let status = server.get("/status").await.ok();
        assert_eq!(status["status"], "ok");
        ["niceonly_queue_size", "detailed_thin_queue_size"].map(|size| status[size].as_u64().unwrap())
    };
    eventually("full buffers", async || sizes().await == [200, 100]).await;
    let client = async |path| {
        let mut starts = Vec::new();
        for _ in 0..25 {
            starts.push((path, server.get(path).await.ok()["range_start"].as_u64().unwrap()));
            assert!(matches!(sizes().await, [..=250, ..=150]));
        }
        starts
    };
    let clients = ["/claim/niceonly", "/claim/detailed"].repeat(24).into_iter().map(client);
    let claims = futures_util::future::join_all(clients).await.concat();
    assert_eq!(HashSet::<_>::from_iter(&claims).len(), 1_200);
}

#[tokio::test]
async fn a_claim_outlives_its_node_and_a_pause_and_names_do_not_agree_with_themselves() {
    let mut server = Server::with_config("[nice]\nbases = [10]\nquorum = 2").await;
    let claim = server.get("/claim/detailed").await.ok();
    server.kill().await;
    server.restart().await;
    server.post("/v1/campaigns/nice-10/pause", json!({})).await.ok();
    server.post("/submit", honest(&claim, "ada", true)).await.ok();
    server.post("/v1/campaigns/nice-10/resume", json!({})).await.ok();

    server.post("/submit", honest(&server.get("/claim/detailed").await.ok(), "ada", true)).await.ok();
    assert_eq!(settled(&server).await, json!([0, 0]));
    let mut reordered = honest(&server.get("/claim/detailed").await.ok(), "bob", true);
    reordered["unique_distribution"].as_array_mut().unwrap().reverse();
    server.post("/submit", reordered).await.ok();
    assert_eq!(settled(&server).await, json!([1, 1]));
    server.get("/claim/niceonly").await.problem(404, "not_found");
}

#[tokio::test]
async fn in_public_agreement_needs_different_addresses() {
    let config = "trusted_proxies = ['127.0.0.1']\n[nice]\nbases = [10]\nquorum = 2\npublic = true";
    let server = Server::builder().config(config).token(TOKEN).start().await;
    let stranger = server.with_token(None);
    let from = |address: &str, method, path| stranger.request(method, path).header("x-forwarded-for", address);
    let claim = async |address| Reply::to(from(address, Method::GET, "/claim/niceonly")).await;
    let submit = async |address, name, claim: Reply| {
        Reply::to(from(address, Method::POST, "/submit").json(&honest(&claim.ok(), name, false))).await.ok()
    };
    submit("192.0.2.1", "ada", claim("192.0.2.1").await).await;
    claim("192.0.2.1").await.problem(503, "no_field_free");
    let second = eventually("the field", async || Some(claim("192.0.2.2").await).filter(|reply| reply.status == 200));
    submit("192.0.2.1", "sock puppet", second.await).await;
    assert_eq!(settled(&server).await, json!([0, 0]));
    submit("192.0.2.2", "bob", claim("192.0.2.2").await).await;
    assert_eq!(settled(&server).await, json!([1, 0]));
    let spent = "select count(*) from workmesh.ballots join workmesh.opinions using (job)";
    assert_eq!(server.db().value::<i64>(spent).await, 0);
}

#[tokio::test]
async fn the_routes_need_a_token_unless_public_and_are_throttled_with_503_that_a_browser_can_read() {
    let private = Server::builder().config("[nice]\nbases = [40]").token(TOKEN).start().await;
    private.with_token(None).get("/claim/detailed").await.problem(401, "unauthorized");

    let config = "public_rate = { limit = 1, per = '1h' }\n[nice]\nbases = [97]\npublic = true";
    let public = Server::builder().config(config).token(TOKEN).start().await;
    let browser = public.with_token(None);
    for (method, path, status) in
        [(Method::OPTIONS, "/submit", 204), (Method::GET, "/claim/detailed", 200), (Method::POST, "/submit", 503)]
    {
        let reply = Reply::to(browser.request(method, path).header("origin", "https://example.org")).await;
        assert_eq!((reply.status, reply.header("access-control-allow-origin")), (status, Some("*")), "{}", reply.text);
        assert!(status != 200 || reply.text.contains(r#""range_size":1000000000}"#));
    }
}

#[tokio::test]
async fn the_shipped_worker_finds_69_and_nothing_else() {
    let server = Server::with_config("[nice]\nbases = [10]\nfield_size = 7").await;
    for mode in ["niceonly", "detailed"] {
        assert_eq!(server.cli(&["nice", "work", mode, "--drain"]).await.ok().trim(), "69 is nice in base 10");
    }
    assert_eq!(settled(&server).await, json!([8, 8]));
    let finds = server.cli(&["nice", "finds", "--json"]).await.json_lines();
    assert_eq!(Vec::from_iter(finds.iter().map(|find| &find["number"])), [69]);

    let recheck = server.claim_one("nice-detailed").await;
    server.settle(&recheck, "complete", json!({"result": {"nice_numbers": []}})).await.problem(422, "wrong_result");
}

#[tokio::test]
async fn a_bad_section_stops_the_start() {
    for (section, cause) in [
        ("bases = [11]", "base 11 has no range"),
        ("bases = [98]", "past 128 bits"),
        ("bases = [1000]", "past 128 bits"),
        ("bases = []", "at least one"),
        ("bases = [10, 10]", "twice"),
        ("bases = [10]\nfield_size = 0", "field_size"),
        ("bases = [10]\nquorum = 0", "quorum"),
    ] {
        let refusal = Server::builder().config(format!("[nice]\n{section}")).refusal().await;
        assert!(refusal.contains(cause), "{refusal}");
    }
}
