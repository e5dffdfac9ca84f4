use std::fs;

use sha2::{Digest, Sha256};

use super::*;

#[tokio::test]
async fn the_readme_example_hashes_every_file() {
    let server = Server::start().await;
    let names = ["a.txt", "with space.txt", "dir/é.txt", "$(touch pwned); 'x'"];
    for name in names {
        server.write(name, name).await;
    }
    pipe(&server, "enqueue hash --lines", names.join("\n")).await.ok();
    cli(&server, "work hash --concurrency 4 --drain -- sha256sum {}").await.ok();
    let jobs = cli(&server, "jobs list --queue hash --json").await.json_lines();
    let expected = names.map(|name| format!("{}  {name}\n", hex::encode(Sha256::digest(name))));
    assert_eq!(column(&jobs, "result"), json!(expected));
}

#[tokio::test]
async fn a_command_gets_its_job_and_none_of_our_secrets() {
    let server = Server::builder().token("a-token-of-some-length").start().await;
    let id = server.enqueue("q", json!({"payload": "text"})).await;
    let script = "cat; echo \" $WORKMESH_JOB_ID $WORKMESH_ATTEMPT $OURS [$WORKMESH_TOKEN$WORKMESH_DATABASE_URL]\"";
    let mut command = server.command(&words("work q --drain -- sh -c", &[script]));
    run(command.env("WORKMESH_DATABASE_URL", "postgres://secret").env("OURS", "kept"), "").await.ok();
    assert_eq!(server.job(id).await["result"], format!("\"text\" {id} 1 kept []\n"));

    let error = run(server.command(&words("work q -- true", &[])).env("WORKMESH_TOKEN", "wrong"), "").await.failed();
    assert!(error.contains("WORKMESH_TOKEN"), "{error}");
}

#[tokio::test]
async fn drain_waits_for_retries_but_not_for_the_future() {
    let server = Server::with_config("[queues.q]\nbackoff = { min = \"500ms\", max = \"500ms\" }").await;
    server.enqueue("q", json!({"payload": 2})).await;
    server.enqueue("q", json!({"payload": 9, "max_attempts": 2})).await;
    server.enqueue("q", json!({"payload": 1, "delay": "1h"})).await;
    let output = worker(&server, "--drain --json", "echo private >&2; [ $WORKMESH_ATTEMPT = $(cat) ]").wait().await;
    assert!(!output.stderr.contains("private"), "{}", output.stderr);
    assert_eq!(output.json_lines(), [json!({"completed": 1, "failed": 3, "released": 0, "lost": 0})]);
    let jobs = jobs(&server).await;
    assert_eq!(column(&jobs, "state"), json!(["completed", "failed", "scheduled"]));
    assert_eq!(jobs[1]["error"], "exit status 1: private");
    cli(&server, "work never-used --drain -- true").await.ok();
}

#[tokio::test]
async fn odd_output_settles_with_a_flag_and_is_kept_exactly() {
    let server = Server::start().await;
    pipe(&server, "enqueue q --max-attempts 1", "1\n2\n3\n").await.ok();
    let script =
        r"case $(cat) in 1) printf 'a\0\377';; 2) head -c 3000000 /dev/zero;; 3) printf '\0\377' >&2; exit 1;; esac";
    worker(&server, "--drain --results out", script).wait().await.ok();
    let jobs = jobs(&server).await;
    assert_eq!(column(&jobs, "state"), json!(["completed", "completed", "failed"]));
    assert_eq!(column(&jobs, "flags"), json!([["not_utf8"], ["truncated"], []]));
    assert_eq!(jobs[0]["result"], "a\0\u{fffd}");
    let kept =
        |index: usize, stream| fs::read(server.dir().join(format!("out/{}.{stream}", jobs[index]["id"]))).unwrap();
    assert_eq!((kept(0, "stdout"), kept(2, "stderr")), (b"a\0\xff".to_vec(), b"\0\xff".to_vec()));
    assert!(kept(1, "stdout") == vec![0; 3_000_000]);
    assert_eq!(fs::read_dir(server.dir().join("out")).unwrap().count(), 6);
}

#[tokio::test]
async fn a_job_that_does_not_fit_fails_alone() {
    let server = Server::start().await;
    let outputs =
        ["{\"ok\": true}".to_owned(), "oops".to_owned(), "[".repeat(200) + &"]".repeat(200), "x".repeat(200_000)];
    let payloads: Vec<_> = outputs.iter().map(|output| json!({"out": output})).chain([json!({})]).collect();
    pipe(&server, "enqueue q --max-attempts 1", json!(payloads).to_string()).await.ok();
    cli(&server, "work q --drain -j 5 --json-output -- echo {payload.out}").await.ok();
    let jobs = jobs(&server).await;
    assert_eq!(jobs[0]["result"], json!({"ok": true}));
    for (job, cause) in jobs[1..].iter().zip(["not JSON", "refused", "arguments are too long", "no field `out`"]) {
        assert!(job["state"] == "failed" && job["error"].as_str().unwrap().contains(cause), "{}", job["error"]);
    }
}

#[tokio::test]
async fn a_command_that_cannot_run_spends_no_attempt() {
    let server = Server::builder().file("broken", "#!/no/such/interpreter\n").start().await;
    pipe(&server, "enqueue q --max-attempts 1", "1\n2\n3\n").await.ok();
    for program in ["no-such-program", "./broken"] {
        let error = cli(&server, &format!("work q -j 2 --drain -- {program}")).await.failed();
        assert_eq!(error.matches("not installed").count(), 1, "{error}");
    }
    let error = worker(&server, "--drain", "echo {}").wait().await.failed();
    assert!(error.contains(r#"sh -c 'echo "$1"' sh {}"#), "{error}");

    cli(&server, "work q --drain -- true").await.ok();
    let jobs = jobs(&server).await;
    assert_eq!(column(&jobs, "attempt"), json!([1, 1, 1]));
    assert_eq!(column(&jobs, "state"), json!(["completed", "completed", "completed"]));
}

#[tokio::test]
async fn timeouts_leave_no_child_and_no_descriptor_behind() {
    let server = Server::start().await;
    let worker =
        Process::spawn(&mut server.command(&words("work q -j 20 --prefetch 20 --timeout 20ms -- sleep 600", &[])));
    let output = pipe(&server, "enqueue q --max-attempts 1 --wait", "0\n".repeat(300)).await;
    assert_eq!(output.failed().matches("timed out after 20ms").count(), 300);
    let process = format!("/proc/{0}/task/{0}", worker.pid());
    let children = fs::read_to_string(format!("{process}/children")).unwrap();
    assert_eq!(children.split_whitespace().count(), 1, "only the guardian is left");
    assert!(fs::read_dir(format!("{process}/fd")).unwrap().count() < 40);
}
