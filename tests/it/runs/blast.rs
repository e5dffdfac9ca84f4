//! The blast application, on real BLAST+.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use reqwest::Method;
use tokio::process::Command;

use super::*;

async fn tool(dir: &Path, line: &str) -> String {
    let words: Vec<_> = line.split_whitespace().collect();
    let mut command = if words[0] == "workmesh" { workmesh(&[]) } else { Command::new(words[0]) };
    run(command.args(&words[1..]).current_dir(dir).env("BLAST_USAGE_REPORT", "false"), "").await.ok()
}

/// Writes the example's sequences to `dir`, and a database of them in `dir/parts`.
pub async fn make_database(dir: &Path) {
    tool(dir, "workmesh blast example .").await;
    tool(dir, "workmesh blast split database.fa parts --parts 5 --dbtype nucl").await;
}

/// The rows of one plain search of the whole database, sorted.
pub async fn unsharded(dir: &Path, options: &str) -> Vec<String> {
    tool(dir, "makeblastdb -in database.fa -dbtype nucl -out whole").await;
    let rows = sorted(&tool(dir, &format!("blastn -query queries.fa -db whole -outfmt 6 {options}")).await);
    assert!(rows.len() > 20, "{rows:?}");
    rows
}

pub async fn merged(server: &Server, id: i64) -> String {
    let job = server.get(&format!("/v1/jobs/{id}?wait=80")).await.ok();
    assert_eq!(job["state"], "completed", "{job}");
    let request = server.request(Method::GET, &format!("/v1/jobs/{id}/files/merged_results.out.gz"));
    let (bytes, mut text) = (request.send().await.unwrap().bytes().await.unwrap(), String::new());
    flate2::read::GzDecoder::new(&*bytes).read_to_string(&mut text).unwrap();
    text
}

pub fn sorted(rows: &str) -> Vec<String> {
    let mut rows: Vec<_> = rows.lines().map(str::to_owned).collect();
    rows.sort();
    rows
}

async fn serve(search: &str) -> Server {
    let command = |words: String| format!("{:?}", words.split_whitespace().collect::<Vec<_>>());
    let command_lines = format!(
        "command = {}\nfinalize = {}",
        command(format!("workmesh blast search --database parts {search}")),
        command("workmesh blast merge".into())
    );
    let server = Server::with_config(format!(
        "[runtimes.search]\nkind = 'local'\nresults = 'results'\nshards = 3\n{command_lines}"
    ))
    .await;
    make_database(server.dir()).await;
    server
}

fn queries(server: &Server) -> String {
    std::fs::read_to_string(server.dir().join("queries.fa")).unwrap()
}

#[tokio::test]
async fn the_shipped_example_runs_out_of_the_box_and_equals_an_unsharded_search() {
    let server = Server::with_config(include_str!("../../../config/blast.toml")).await;
    server.cli(&["enqueue", "blast", "{}", "--wait"]).await.ok();
    tool(server.dir(), "workmesh blast example .").await;
    let expected = unsharded(server.dir(), "").await;
    assert_eq!(sorted(&merged(&server, 1).await), expected);

    let analytics = server.get("/v1/jobs/1/analytics").await.ok();
    assert_eq!((&analytics["hits"], &analytics["distinct_queries"]), (&json!(expected.len()), &json!(12)));
    let report = file(&server, 1, "merge-report.json").await.ok();
    assert_eq!((&report["merged_hits"], &report["shards"][3]["name"]), (&json!(expected.len()), &json!("shard_03")));
}

#[tokio::test]
async fn with_one_searchsp_the_merged_hits_equal_an_unsharded_search() {
    let server = serve("").await;
    let payload = json!({"query": queries(&server), "searchsp": 5_000_000_000u64, "evalue": 1e-20});
    let id = server.enqueue("search", json!({"payload": payload})).await;
    assert_eq!(sorted(&merged(&server, id).await), unsharded(server.dir(), "-searchsp 5000000000 -evalue 1e-20").await);
}

#[tokio::test]
async fn the_top_subjects_are_those_of_an_unsharded_search() {
    let server = serve("--max-target-seqs 5").await;
    let saved_on_windows = format!("\u{feff}{}", queries(&server).replace('\n', "\r\n"));
    put(&directory(&server), "inputs/queries.fa", saved_on_windows).await;
    let id =
        server.enqueue("search", json!({"payload": {}, "run": {"inputs": ["inputs/queries.fa"], "shards": 6}})).await;

    // Subjects that tie at the cut-off may differ, so it is the best scores of each that must be the same.
    let best_scores = |rows: Vec<String>| {
        let mut best = BTreeMap::new();
        for row in &rows {
            let columns: Vec<_> = row.split('\t').collect();
            let score = best.entry((columns[0], columns[1])).or_insert(0.0);
            *score = columns[11].parse::<f64>().unwrap().max(*score);
        }
        sorted(&String::from_iter(best.iter().map(|((query, _), score)| format!("{query} {score}\n"))))
    };
    let kept = best_scores(sorted(&merged(&server, id).await));
    assert_eq!(kept.len(), 12 * 5);
    assert_eq!(kept, best_scores(unsharded(server.dir(), "-max_target_seqs 5").await));
}

#[tokio::test]
async fn settings_in_the_wrong_section_are_not_ignored() {
    assert!(Server::builder().config("[blast]\nshards = 4").refusal().await.contains("[runtimes.blast]"));
}

#[tokio::test]
async fn a_search_that_cannot_run_says_why() {
    let server = serve("").await;
    for (job, cause) in [
        (json!({"payload": {}}), "there is no query"),
        (json!({"payload": ">seq 1\nACGT\n>seq 2\nTTGA"}), "line 3: two queries have the id"),
        (json!({"payload": {"qeury": "ACGT"}}), "qeury"),
        (json!({"payload": {}, "run": {"inputs": ["absent.fa"]}}), "the input absent.fa is not in"),
    ] {
        let id = server.enqueue("search", job).await;
        let error = server.job_in(id, "failed").await["error"].to_string();
        assert!(error.contains(cause), "{error}");
        server.get(&format!("/v1/jobs/{id}/analytics")).await.problem(409, "wrong_state");
    }
}

#[tokio::test]
async fn a_shard_with_missing_or_cut_off_hits_fails_the_merge_by_name() {
    let shard = r#"#!/bin/sh
row='q\ts\t99.0\t100\t1\t0\t1\t100\t1\t100\t1e-40\t18'
case $WORKMESH_SHARD$1 in
1missing) ;;
1cut) printf "$row" > "$WORKMESH_OUTPUT_DIR/hits.out" ;;
*) printf "${row}0\n" > "$WORKMESH_OUTPUT_DIR/hits.out" ;;
esac
"#;
    let config = "[runtimes.search]\nkind = 'local'\nresults = 'results'\nshards = 3\n\
                  command = ['./shard.sh', '{}']\nfinalize = ['workmesh', 'blast', 'merge']";
    let server = Server::builder().config(config).file("shard.sh", shard).start().await;
    for (fault, cause) in [("missing", "shard_01 is missing"), ("cut", "shard_01/hits.out is cut off")] {
        let job = server.job_in(server.enqueue("search", json!({"payload": fault})).await, "failed").await;
        assert!(job["error"].to_string().contains(cause), "{job}");
        let dir = run_dir(&server, &job);
        assert!(!dir.join("metadata/SUCCESS.txt").exists() && !dir.join("merged_results.out.gz").exists());
    }
}

#[tokio::test]
async fn analytics_of_a_run_with_no_merged_file_come_from_its_shards() {
    let server =
        Server::with_config(format!("[runtimes.search]\nkind = 'external'\nresults = 'results'\n{NO_SWEEP}")).await;
    let (results, row) = (directory(&server), "q\ts\t99.0\t100\t1\t0\t1\t100\t1\t100\t1e-40\t180\n");
    for (name, text) in
        [("shard_00/a.out", row), ("shard_01/b.tsv", row), ("logs/a.txt", "x"), ("metadata/SUCCESS.txt", "")]
    {
        put(&results, &format!("unmerged/{ID}/{name}"), text).await;
    }
    let path = format!("/v1/jobs/{}/analytics", adopt(&server, "unmerged").await);
    assert_eq!(server.get(&path).await.ok()["hits"], 2);

    put(&results, &format!("unmerged/{ID}/shard_01/b.tsv"), "not hits\n").await;
    assert!(server.get(&path).await.problem(409, "wrong_state").contains("shard_01/b.tsv: line 1"));
}

#[tokio::test]
async fn a_search_works_under_any_directory_and_with_a_title_in_any_encoding() {
    let dir = scratch();
    make_database(dir.path()).await;
    let queries = std::fs::read_to_string(dir.path().join("queries.fa")).unwrap();
    std::fs::create_dir(dir.path().join("in")).unwrap();
    std::fs::write(dir.path().join("in/q.fa"), [b">gene_00 caf\xe9", &queries.as_bytes()[8..]].concat()).unwrap();
    for line in
        ["search --database parts --shard 0 --input in --output a:b_c/shard_00", "merge --input a:b_c --output ."]
    {
        let mut command = workmesh(&["blast"]);
        command.args(line.split(' ').map(|word| word.replacen("b_c", "b c", 1))).args(["--shards", "1"]);
        run(command.current_dir(dir.path()), "{}").await.ok();
    }
    let merged = tool(dir.path(), "gunzip -c merged_results.out.gz").await;
    assert_eq!(sorted(&merged), unsharded(dir.path(), "").await);
}
